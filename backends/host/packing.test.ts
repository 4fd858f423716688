// The packer's bounds, made small, on plain folders.
import { mkdtemp, open, readFile, rm, stat, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import t from 'tap';
import { STORE } from '../container/testing/test-backend.js';
import { Launcher } from './launcher.js';
import { PACK_BOUNDS, type PackBounds, packInstruction, wasPacked } from './packing.js';
import { buildPrograms } from './programs.js';
import { runTool } from './tools.js';

const launcher = await Launcher.start((await buildPrograms({ store: STORE })).launcher, []);
const folder = await mkdtemp(join(tmpdir(), 'rollbox-test-'));
const layer = join(folder, 'layer');
t.teardown(async () => {
  await launcher.close();
  await rm(folder, { recursive: true });
});

async function pack(script: string, bounds: Partial<PackBounds> = {}, file = layer): Promise<boolean> {
  const upper = await mkdtemp(join(folder, 'upper-'));
  await runTool('sh', ['-ec', `cd "$0"; ${script}`, upper]);
  await writeFile(layer, '');
  const job = {
    upper,
    earlier: null,
    merge: false,
    stack: [],
    file,
    bounds: { ...PACK_BOUNDS, spareBytes: 0, ...bounds },
  };
  return wasPacked(await launcher.run([packInstruction(job)]), job);
}

await t.test("what the tree brings about is the workload's", async (t) => {
  const refused = (message: RegExp) => ({ code: 'cannot-snapshot', blame: 'workload', message });
  t.ok(await pack('mkdir a; touch a/b c', { entries: 3 }));
  await t.rejects(pack('mkdir a; touch a/b c d', { entries: 3 }), refused(/more than 3 files/));
  t.ok(await pack('mkdir -p a/b', { depth: 2 }));
  await t.rejects(pack('mkdir -p a/b/c', { depth: 2 }), refused(/more than 2 deep/));
  await t.rejects(pack('head -c 2M /dev/zero > a', { bytes: 1 << 20 }), refused(/changes take more/));
  t.ok((await stat(layer)).size < 1 << 20, 'before it is copied');
  const sparse = 'for name in a b c; do echo > $name; truncate -s 100G $name; done';
  await t.rejects(pack(sparse, { paddingBytes: 2 << 20 }), refused(/holes/));
  t.ok(await pack(sparse));
  t.ok((await stat(layer)).size < 8 << 20, 'holes take little room');
});

await t.test("what the node lacks is the platform's", async (t) => {
  await t.rejects(pack('touch a', { spareBytes: 2 ** 52 }), { code: 'overloaded', blame: 'platform' });
  await t.rejects(pack('touch a', { timeMs: -1 }), { code: 'stalled', blame: 'platform' });
});

await t.test('a pack ends when its file is removed', async (t) => {
  const path = join(folder, 'removed');
  const file = await open(path, 'w');
  t.teardown(() => file.close());
  await rm(path);
  await t.rejects(pack('touch a', {}, `/proc/${process.pid}/fd/${file.fd}`), { message: /given up/ });
});

await t.test('links are not followed, pipes are not opened, and erofs-utils reads the result', async (t) => {
  await writeFile(join(folder, 'outside'), 'not for the layer');
  t.ok(await pack('ln -s ../outside file; ln -s .. folder; mkfifo pipe; seq 9999 > a; ln a b'));
  t.notOk((await readFile(layer)).includes('not for the layer'));
  await t.resolves(runTool('fsck.erofs', ['--extract', layer]));
});
