// A host that keeps a microVM waiting, or cannot read its layers, must not have that scored as the command's result.
import { randomBytes } from 'node:crypto';
import { cp, mkdtemp, rm, symlink, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import t from 'tap';
import { ownStore } from '../container/testing/own-store.js';
import { STORE } from '../container/testing/test-backend.js';
import { pidOf } from '../host/qemu/qemu-process.js';
import { CACHE } from '../host/qemu/toolkit.js';
import { packFolder } from '../images/pack.js';
import { localCopyPath } from '../images/prefetch.js';
import { addLayer, layerPath, saveImage } from '../images/store.js';
import { RemoteStore } from '../images/testing/remote-store.js';
import { MiB, Site, errorOf, exec, ran, until } from '../testing/driver.js';
import { TestMachines } from '../testing/test-machines.js';
import { MicrovmBackend } from './backend.js';

await t.test('waiting for the host', async (t) => {
  const { backend } = await TestMachines.open(t, MicrovmBackend);
  const box = await new Site(backend).sandbox({ teardown() {} });
  const pid = pidOf(backend.runner.folderOf(box.placement.id));
  const stall = async (ms: number): Promise<void> => {
    process.kill(pid, 'SIGSTOP');
    await delay(ms).finally(() => process.kill(pid, 'SIGCONT'));
  };

  await t.test('one long stall is never a time-out', async (t) => {
    const { number, end } = box.start(exec('mkfifo /go; echo begun; read < /go', { timeoutMs: 10_000 }));
    await box.printed(number, 'begun');
    await stall(11_000);
    box.start(exec('echo > /go'));
    // Which of the two depends on whether the guest hears of the stall before it looks at its clock.
    t.match(await end.then((ended) => ran(ended).outcome).catch((error) => error.code), /^(exited|stalled)$/);
  });

  await t.test('an endless loop with a quarter of a core gets its time, and then times out', async (t) => {
    let isOver = false;
    const ending = box.exec('while :; do :; done', { timeoutMs: 3000 }).finally(() => (isOver = true));
    while (!isOver) await stall(150).then(() => delay(50));
    const { outcome, durationMs } = await ending;
    t.equal(outcome, 'timed-out');
    t.ok(durationMs > 6000, `${durationMs} ms`);
  });
});

await t.test('a shared store', async (t) => {
  const seed = await ownStore(t);
  const tree = await mkdtemp(join(seed, 'tree-'));
  for (const name of ['a', 'b', 'c', 'd']) await writeFile(join(tree, name), randomBytes(8 * MiB));
  await packFolder(tree, `${tree}.erofs`);
  const digest = await addLayer(seed, `${tree}.erofs`);
  await saveImage(seed, { name: 'data', layers: [digest], env: {}, user: 'root', workdir: '/' });
  const folder = await mkdtemp(join(tmpdir(), 'rollbox-remote-'));
  const remote = await RemoteStore.start(folder, { seed });
  t.teardown(() => remote.stop().then(() => rm(folder, { recursive: true })));

  const node = await TestMachines.open(t, MicrovmBackend, { store: remote.store });
  await symlink(join(STORE, CACHE), join(node.home, CACHE));
  t.teardown(() => remote.line.set('up'));
  let image;
  await until(
    'the store answers',
    async () => (image = await node.backend.resolve('base', ['data']).catch(() => null)),
  );
  for (const layer of image.layers.slice(0, -1)) {
    await cp(layerPath(seed, layer), localCopyPath(node.home, layer), { dereference: true });
  }
  const box = await new Site(node.backend).sandbox({ teardown() {} }, { image });

  await t.test('only what is read is fetched', async (t) => {
    t.equal(await box.text('head -c 1M /a | wc -c'), String(MiB));
    t.ok(remote.line.sentBytes < 16 * MiB, `${remote.line.sentBytes} bytes of a layer of 32 MiB`);
  });

  await t.test('a store that hangs costs the command none of its time', async (t) => {
    remote.line.set('hung');
    const reading = box.exec('cat /b | wc -c', { timeoutMs: 8000 });
    await delay(10_000);
    remote.line.set('up');
    t.has(await reading, { outcome: 'exited', out: `${8 * MiB}\n` });
  });

  await t.test('a read that fails is never seen by the command', async (t) => {
    remote.line.set('failing');
    const error = await errorOf(box.exec('cat /d > /dev/null || true'));
    t.match(error, { code: 'lost', blame: 'platform', message: /could not read or write its layer/ });
    t.equal(await node.backend.crashOf(box.placement.id), null);
  });
});
