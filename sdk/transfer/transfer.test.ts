// What a real sandbox cannot be made to do on cue: go silent half-way, or list names that no folder can hold.
import {
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import t from 'tap';
import { encode } from '../../actors/protocol/codec.js';
import { errorData } from '../../actors/protocol/errors.js';
import { LIMITS } from '../../actors/protocol/limits.js';
import { done, exited, gave, Script, type Sent } from '../testing/scripted.js';
import { download } from './download.js';
import { upload } from './upload.js';

async function setUp(t) {
  const folder = mkdtempSync(join(tmpdir(), 'rollbox-transfer-'));
  t.teardown(() => rmSync(folder, { recursive: true }));
  const [script, box] = await Script.open({ transfers: { upload, download } });
  return { folder, script, box };
}

t.test('an upload keeps its position while its file is hashed', async (t) => {
  const { folder, script, box } = await setUp(t);
  writeFileSync(join(folder, 'a'), Buffer.alloc(3 * LIMITS.chunkBytes));
  const calls = Promise.all([box.files.upload(join(folder, 'a'), '/a'), box.exec('b')]);
  await script.serve((sent) => sent.reply(exited(sent.body.position)), calls);
  t.same(
    script.sent.map(({ body }) => [body.position, body.action.kind]),
    [
      [1, 'write'],
      [2, 'exec'],
    ],
  );
});

t.test('a file that changes during its upload never gets its last chunk', async (t) => {
  const { folder, script, box } = await setUp(t);
  const path = join(folder, 'a');
  writeFileSync(path, Buffer.alloc(2 * LIMITS.chunkBytes, 'a'));
  const error = await script.serve(
    (sent) => {
      if (sent.operation !== 'step') return sent.reply({});
      writeFileSync(path, Buffer.alloc(2 * LIMITS.chunkBytes, 'b'));
      sent.refuse('blob-missing');
    },
    box.files.upload(path, '/a'),
  );
  t.match(error, { code: 'invalid', message: /changed while/ });
  t.same(
    script.sent.slice(1).map(({ body }) => body.index),
    [0],
  );
});

t.test("a missing file or a link is the caller's fault, and nothing is sent", async (t) => {
  const { folder, script, box } = await setUp(t);
  await t.rejects(box.files.upload(join(folder, 'none'), '/a'), { code: 'not-found', blame: 'caller' });
  writeFileSync(join(folder, 'a'), '');
  symlinkSync('a', join(folder, 'z'));
  await t.rejects(box.files.upload(folder, '/a'), { code: 'invalid', message: /z: it is a link/ });
  t.same(script.sent, []);
});

t.test('a folder upload that is retried resumes under the same ids', async (t) => {
  const { folder, script, box } = await setUp(t);
  mkdirSync(join(folder, 'b'));
  for (const name of ['c', 'b/x', 'a']) writeFileSync(join(folder, name), name);
  const flaky = (sent: Sent) => (sent.body.action.path === '/in/c' ? sent.lose() : sent.reply(done(5)));
  t.match(await script.serve(flaky, box.files.upload(folder, '/in')), { retryable: true });
  const moved = await script.serve((sent) => sent.reply(done(5)), box.files.upload(folder, '/in'));
  t.same(moved, { fileCount: 3, sizeBytes: 5, skipped: [] });
  const ids = new Set(
    script.sent.map(({ body }) => `${body.position ?? body.key} ${body.action.path ?? ''}`),
  );
  t.same([...ids].sort(), [
    '1 ',
    'rollbox-transfer/5/0 /in/a',
    'rollbox-transfer/5/1 /in/b/x',
    'rollbox-transfer/5/2 /in/c',
  ]);
});

t.test('an interrupted download leaves the old file, and nothing else', async (t) => {
  const { folder, script, box } = await setUp(t);
  writeFileSync(join(folder, 'a'), 'old');
  const error = await script.serve(
    (sent) => {
      if (sent.operation === 'step') sent.reply(gave(1, { blob: 'b', sizeBytes: 2 * LIMITS.chunkBytes }));
      else if (sent.body.index === 0) sent.reply({ data: Buffer.alloc(LIMITS.chunkBytes) });
      else sent.lose();
    },
    box.files.download('/a', join(folder, 'a')),
  );
  t.match(error, { code: 'unavailable' });
  t.same(readdirSync(folder), ['a']);
  t.equal(readFileSync(join(folder, 'a'), 'utf8'), 'old');
});

t.test('no name in a listing leads out of the target', async (t) => {
  const { folder, script, box } = await setUp(t);
  const entries = ['..', '../outside', 'a/b', '', 'fine'].map((name) => ({
    name,
    type: 'file',
    mode: 0o644,
  }));
  const moved = await script.serve(
    ({ body: { action } }) => {
      const sent = script.sent.at(-1);
      if (action.kind === 'list') sent.reply(gave(2, encode(entries)));
      else if (action.path === '/out')
        sent.reply({ ...done(1, null), error: errorData('file-error', 'A folder.') });
      else sent.reply(gave(3, Buffer.from('x')));
    },
    box.files.download('/out', join(folder, 'out')),
  );
  t.same([moved.fileCount, moved.skipped.length], [1, 4]);
  t.same(readdirSync(folder, { recursive: true }).sort(), ['out', 'out/fine']);
});
