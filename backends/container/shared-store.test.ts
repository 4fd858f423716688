// Sandboxes on a real FUSE mount whose line slows down, hangs, fails and goes away.
import { randomBytes } from 'node:crypto';
import { cp, mkdtemp, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { basename, join } from 'node:path';
import t, { type Test } from 'tap';
import { hasCode } from '../../actors/protocol/errors.js';
import { attachedLoops } from '../host/layer-mounts.js';
import { HUNG_MS } from '../host/layer-watch.js';
import { trafficOf } from '../host/loop-devices.js';
import { packFolder } from '../images/pack.js';
import { localCopyPath } from '../images/prefetch.js';
import { sharedMountOf } from '../images/store-mount.js';
import { addLayer, layerPath, saveImage } from '../images/store.js';
import { MOUNT_FLAGS } from '../images/testing/rclone-mount.js';
import { RemoteStore } from '../images/testing/remote-store.js';
import { backendFolder } from './folders.js';
import { lendPrograms, ownStore } from './testing/own-store.js';
import { CHECKOUT, TestBackend, TestSandbox, placementOf, until } from './testing/test-backend.js';

const MIB = 2 ** 20;
const FILES = { a: 1, b: 1, c: 1, large: 24 };
const UNREADABLE = { code: 'layer-unreadable', blame: 'platform' };

const seed = await ownStore(t);
const tree = await mkdtemp(join(seed, 'tree-'));
for (const [name, sizeMb] of Object.entries(FILES))
  await writeFile(join(tree, name), randomBytes(sizeMb * MIB));
await packFolder(tree, `${tree}.erofs`);
const digest = await addLayer(seed, `${tree}.erofs`);
await saveImage(seed, { name: 'data', layers: [digest], env: {}, user: 'root', workdir: '/' });

const folder = await mkdtemp(join(tmpdir(), 'rollbox-remote-'));
const remote = await RemoteStore.start(folder, { seed });
const { store, line } = remote;
t.teardown(async () => {
  await remote.stop();
  await rm(folder, { recursive: true });
});

const node = await TestBackend.prepare(t, { store });
await lendPrograms(node.home);
await node.reopen();
// With a local copy of "base", only the layer "data" is read over the line.
const image = await until('the store answers', () =>
  node.backend.resolve('base', ['data']).catch(() => null),
);
const base = image.layers.filter((layer) => layer !== digest);
for (const layer of base) {
  await cp(layerPath(seed, layer), localCopyPath(node.home, layer), { dereference: true });
}

/** Gives the test a cold cache. No process can end while the line holds its read, so the line is freed first. */
async function cold(t: Test): Promise<void> {
  await remote.mount();
  // The node's view of the mount table may be a moment old.
  sharedMountOf(store, true);
  t.teardown(async () => {
    line.set('up');
    for (const id of await node.backend.list()) await node.backend.destroy(id);
  });
}

const loopDevices = async () => (await attachedLoops(backendFolder(node.home))).map((path) => basename(path));

async function fetchedBy(work: () => Promise<unknown>): Promise<number> {
  const before = line.sentBytes;
  await work();
  return line.sentBytes - before;
}

await t.test('only what is read is fetched, once for all sandboxes, and writes stay local', async (t) => {
  await cold(t);
  const first = await node.create('first', { image });
  const fetched = await fetchedBy(async () => t.equal(await first.text('cat /a | wc -c'), `${MIB}`));
  t.ok(fetched >= MIB / 2 && fetched < 12 * MIB, `${fetched} bytes of a layer of 27 MiB`);

  await node.reopen();
  const second = await node.create('second', { image });
  const again = await fetchedBy(async () =>
    t.equal(await second.text('echo more >> /a; cat /a | wc -c'), `${MIB + 5}`),
  );
  t.ok(again < 0.9 * MIB, 'the cache is shared, also under a later daemon');
  t.equal((await readFile(node.written('second', 'a'))).length, MIB + 5);
});

/** As the SDK does, it tries again while the store is slow. */
const resolved = (name: string) =>
  until('the store answers', () =>
    node.backend.resolve(name, []).catch((error: unknown) => {
      if (!hasCode(error, 'unavailable')) throw error;
    }),
  );

await t.test('the manual gives the flags that are tested', async (t) => {
  const manual = await readFile(join(CHECKOUT, 'docs/store.md'), 'utf8');
  for (const flag of MOUNT_FLAGS) t.match(manual, flag);
});

await t.test("an image that another node has just added is found behind the mount's cache", async (t) => {
  await saveImage(seed, { name: 'new', layers: [digest], env: {}, user: 'root', workdir: '/' });
  await resolved('data');
  await remote.server.seed(seed);
  t.same((await resolved('new')).layers, [digest]);
  await t.rejects(resolved('never'), { code: 'not-found' });
});

await t.test('a workload cannot fake a failed read', async (t) => {
  await cold(t);
  const box = await node.create('faker', { image, memoryMb: 16 });
  const claim = 'I/O error, dev loop0, sector 8 op 0x0:(READ)';
  t.has(
    await box.run(`echo '${claim}' | tee /dev/kmsg; cat /proc/self/mem`),
    { exitCode: 1 },
    'EIO of its own',
  );
  const killed = await box.run('cat /large >/dev/null & sleep 0.02; kill -9 $!; dd if=/b iflag=direct bs=7');
  t.has(killed, { outcome: 'exited' }, 'an interrupted read, and a misaligned one');
  t.has(await box.run('exec tail -c 20M - < <(cat /large)'), { outcome: 'out-of-memory' });
  t.has(await box.run('cat /c >/dev/null; sleep 1000', { timeoutMs: 200 }), { outcome: 'timed-out' });
});

await t.test('a hung store costs no command its time, and holds up nothing else', async (t) => {
  await cold(t);
  const [patient, late, doomed] = await Promise.all(
    ['patient', 'late', 'doomed'].map((id) => node.create(id, { image })),
  );
  await patient.text('ls -l /a /b /c');
  line.set('hung');
  const timeoutMs = HUNG_MS / 2;
  const finishing = patient.run('cat /large | wc -c', { timeoutMs });
  const stalling = t.rejects(late.run('cat /b | wc -c; sleep 1000', { timeoutMs: 2000 }), {
    code: 'stalled',
    blame: 'platform',
    message: /layer store hung/,
  });
  const ending = t.rejects(doomed.run('cat /c'), { code: 'lost' });
  await until('a read waits', () => line.held > 0);
  const removing = node.backend.destroy('doomed');

  const other = await node.create('other', { image: { ...image, layers: base } });
  t.equal(await other.text('echo alive'), 'alive');
  await node.backend.destroy('other');
  // The mount may still answer from its cache at first.
  await until('a look-up is refused', () =>
    node.backend.resolve('data', []).then(
      () => false,
      (error: unknown) => hasCode(error, 'unavailable'),
    ),
  );

  const devices = await loopDevices();
  const { reads } = node.backend['site'];
  await until('the node calls it hung', () => devices.some((device) => reads.hungSince(device, 0)));
  line.set('up');
  t.has(await finishing, { exitCode: 0, text: `${FILES.large * MIB}` });
  await Promise.all([stalling, ending, removing]);
});

await t.test('a failed read is a platform error, even if the command hides it', async (t) => {
  await cold(t);
  const idle = await node.create('idle', { image });
  const reader = await node.create('reader', { image });
  const other = await node.create('other', { image: { ...image, layers: base } });
  line.set('failing');
  await t.rejects(reader.run('cat /large >/dev/null 2>&1; true'), {
    ...UNREADABLE,
    details: { layer: digest },
  });
  t.equal(await other.text('echo fine'), 'fine', 'a sandbox without that layer goes on');
  line.set('up');
  await until('reading ahead has ended', async () =>
    (await loopDevices()).every((device) => trafficOf(device).inFlight === 0),
  );
  // A probe that met the failing line may have yet to report.
  await node.backend['site'].reads.settle(await loopDevices());
  t.equal(await idle.text('echo fine'), 'fine', 'so does one that did not run meanwhile');

  await t.rejects(reader.run('true'), UNREADABLE, 'what it left behind cannot be trusted');
  await t.rejects(node.backend.snapshot('reader', image), UNREADABLE);
  await node.reopen();
  const adopted = await node.backend.adopt(await placementOf('reader', { image }), []);
  await t.rejects(new TestSandbox(adopted).run('true'), UNREADABLE, 'a later daemon knows');
});

await t.test('a mount that has gone is a platform error, and a new one is taken up', async (t) => {
  await cold(t);
  let count = 0;
  /** For some seconds after a flood of failures, the kernel's log cannot vouch for a read. */
  const sound = (command: string) =>
    until('a sandbox reads the layer', () =>
      node
        .create(`try-${++count}`, { image })
        .then(async (box) => ({ box, text: await box.text(command) }))
        .catch(async (error: unknown) => {
          if (!hasCode(error, 'layer-unreadable')) throw error;
          await node.backend.destroy(`try-${count}`);
        }),
    );
  const { box } = await sound('true');
  await remote.unmount();
  await t.rejects(box.run('cat /large'), UNREADABLE);
  await t.rejects(node.create('absent', { image }), UNREADABLE);
  await t.rejects(node.backend.resolve('data', []), { code: 'unavailable', message: /not mounted/ });
  await remote.mount();
  t.equal((await sound('cat /a | wc -c')).text, `${MIB}`);
});
