import t from 'tap';
import { encode, sha256 } from '../../actors/protocol/codec.js';
import { gave, Script, type Sent } from '../testing/scripted.js';
import { digestOf } from './digest.js';

const recorder = (sent: Sent) =>
  sent.reply(sent.body.value ? gave(1, sent.body.value) : { status: 'absent' });

t.test('a recorded value comes back without the callback', async (t) => {
  const [script, box] = await Script.open();
  const call = box.remember('k', () => t.fail('called'));
  t.equal(await script.serve((sent) => sent.reply(gave(1, encode('old'))), call), 'old');
});

t.test('the first call gives the decoded value too', async (t) => {
  const [script, box] = await Script.open();
  const value = await script.serve(
    recorder,
    box.remember('k', () => ({ a: undefined, b: [1.5, 2 ** 40] })),
  );
  t.strictSame(value, { a: null, b: [1.5, 2 ** 40] });
});

t.test('if another writer was first, its value is the one', async (t) => {
  const [script, box] = await Script.open();
  const server = (sent: Sent) =>
    sent.reply(sent.body.value ? gave(1, encode('theirs')) : { status: 'absent' });
  t.equal(
    await script.serve(
      server,
      box.remember('k', () => 'mine'),
    ),
    'theirs',
  );
});

t.test('a key is spent by a call that is under way or has returned, and by no other', async (t) => {
  const [script, box] = await Script.open();
  const remember = (make, server = recorder) => script.serve(server, box.remember('k', make));
  t.match(await remember(() => Promise.reject(new Error('Rate limit.'))), { message: 'Rate limit.' });
  t.match(await remember(() => new Map()), { code: 'invalid', message: /Map/ });
  t.ok(
    script.sent.every(({ body }) => !body.value),
    'nothing is recorded',
  );
  t.match(
    await remember(
      () => 1,
      (sent) => (sent.body.value ? sent.lose() : recorder(sent)),
    ),
    { retryable: true },
  );
  const underWay = box.remember('k', () => 2);
  await t.rejects(
    box.remember('k', () => 3),
    { code: 'invalid' },
  );
  t.equal(await script.serve(recorder, underWay), 2);
  t.match(await remember(() => 4), { code: 'invalid', message: /its own key/ });
});

t.test('inputs compare by value', async (t) => {
  t.equal(digestOf({ a: 1, b: { c: null, d: [undefined] } }), digestOf({ b: { d: [null] }, a: 1 }));
  const distinct = [
    1,
    '1',
    [1],
    { 0: 1 },
    Buffer.from('1'),
    '<31>',
    NaN,
    null,
    'null',
    [],
    {},
    [null],
    '\ud800',
    '\ufffd',
  ];
  t.equal(new Set(distinct.map(digestOf)).size, distinct.length);
});

t.test('the digest of inputs is a stored format', async (t) => {
  const inputs = { z: [1.5, true, null, 'é\n'], 10: Buffer.from([0, 255]), 9: -Infinity, gone: null };
  t.equal(digestOf(inputs), sha256('{"10":<00ff>,"9":-Infinity,"z":[1.5,true,null,"é\\n"]}'));
});
