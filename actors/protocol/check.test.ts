import t from 'tap';
import { check, checkPlain } from './check.js';
import { decode, encode } from './codec.js';
import { REQUESTS } from './operations.js';
import { sandboxKey } from './subjects.js';

const step = (action, more) =>
  check(REQUESTS.step, { name: 'n', id: 'i', token: 't', position: 1, action, ...more }, 'step');

t.test('a bad request is refused with the field and the cause', async (t) => {
  const refused = [
    [{ kind: 'exec', command: 'x', timeout: 5 }, /unknown field "action.timeout"/],
    [{ kind: 'exec', command: 'x', timeoutMs: -1 }, /"action.timeoutMs"/],
    [{ kind: 'exec', command: 'a\0b' }, /"action.command": must not contain a NUL/],
    [{ kind: 'exec', command: '\ud800' }, /"action.command": must be valid Unicode/],
    [{ kind: 'exec', command: 'x', env: { 'A=B': '' } }, /"action.env.A=B": a variable's name/],
    [{ kind: 'write', path: '/x', data: 'text' }, /"action.data": must be bytes/],
    [{ kind: 'fly' }, /"action.kind"/],
  ];
  for (const [action, message] of refused) t.throws(() => step(action), { code: 'invalid', message });
  t.throws(() => step({ kind: 'kill-all' }, { key: 'k' }), /either a position or a key/);
  t.throws(() => step({ kind: 'kill-all' }, { id: 'a.>' }), /"id": must be 1 to 64 letters/);
});

t.test('any name gives a key that is safe in a subject', async (t) => {
  for (const name of ['a.b', '>', '* x\r\nPUB', 'é'.repeat(1024)]) {
    t.match(sandboxKey('default', name, 4), /^sandbox\.[0-3]\.default\.[0-9a-f]{32}$/);
  }
});

t.test('the codec writes plain MessagePack', async (t) => {
  const value = { a: undefined, b: new Uint8Array([1]), c: [{ d: 1 }, { d: 2 }] };
  t.equal(Buffer.from(encode(value)).toString('hex'), '83a161c0a162c40101a1639281a1640181a16402');
  t.equal(decode(Buffer.from('cf0000010000000000', 'hex')), 2 ** 40);
});

t.test('values that would not come back are refused', async (t) => {
  const loop = {};
  loop.self = loop;
  for (const value of [loop, new Map(), [1n], { f() {} }, JSON.parse('{"__proto__":1}')]) {
    t.throws(() => checkPlain(value, 'value'), { code: 'invalid' });
  }
  t.doesNotThrow(() => checkPlain({ a: [1, 'x', null, Buffer.alloc(1), { b: true }] }, 'value'));
});
