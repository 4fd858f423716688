// Full VMs on whole systems other than the default one: a user's disk with the guest, and images of other files.
import { mkdirSync, symlinkSync } from 'node:fs';
import { copyFile, mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import t from 'tap';
import { ensureKernel } from '../../backends/guest/machine/kernel.js';
import { TestMachines } from '../../backends/testing/test-machines.js';
import { VmBackend } from '../../backends/vm/backend.js';
import { writeLinuxDisk } from '../../backends/vm/testing/linux-disk.js';
import type { Sandbox } from '../../sdk/index.js';
import { nodeWithOwnStore } from '../testing/own-store.js';

const { backend } = await TestMachines.open(t, VmBackend);
const system = await backend.systemDisk();
const { cache } = (await backend.kit.get()).toolkit;
const { node, folder, store } = await nodeWithOwnStore(t);
symlinkSync(cache, join(store, 'machine-cache'));
await node.up();
const client = await node.connect({ onProgress() {} });

const text = async (box: Sandbox, script: string): Promise<string> =>
  (await box.exec(script, { mergeStderr: true })).stdout.trim();

async function atConsole(box: Sandbox, script: string): Promise<string> {
  const { nextOffset } = await box.serial.read();
  await box.serial.write(`echo "<$(${script})>"; echo o""ver\n`);
  const output = await box.serial.read({ offset: nextOffset, until: 'over', timeoutMs: 600_000 });
  return /<([^<>]*)>\r\nover/.exec(output.text)?.[1] ?? output.text;
}

t.test("a user's disk with the guest installed", async (t) => {
  mkdirSync(join(folder, 'scratch'));
  const kernel = await ensureKernel(cache, () => {});
  await writeLinuxDisk(join(folder, 'linux.raw'), { store, system, kernel }, join(folder, 'scratch'));
  await node.succeed(['image', 'import', 'linux.raw', '--guest', '--firmware', 'uefi']);
  const box = await client.sandbox({ backend: 'vm', image: 'linux', memoryMb: 256 });
  t.equal(await text(box, 'test -d /sys/firmware/efi && systemctl is-active rollbox-guest'), 'active');
  t.equal(await text(box, 'mount -t tmpfs x /mnt && echo mounted >/mnt/x && cat /mnt/x'), 'mounted');
  t.equal(await atConsole(box, 'cat /mnt/x'), 'mounted', "commands are in the system's own files");
  t.has(await box.exec('sleep 1000', { timeoutMs: 500 }), { outcome: 'timed-out' });
  t.has(await box.exec(`python3 -c 'b"x"*(400<<20)'`), { outcome: 'out-of-memory' });

  await box.files.write('/root/kept', 'unflushed');
  const [child] = await box.fork(1);
  t.equal(await child.files.readText('/root/kept'), 'unflushed');
  await t.rejects(child.exec('echo c >/proc/sysrq-trigger'), { code: 'crashed', message: /panicked/ });

  await node.killDaemon();
  await node.up();
  t.equal(await text(box, 'cat /root/kept'), 'unflushed');
  await t.rejects(box.exec('systemctl stop rollbox-guest; sleep 1000'), {
    code: 'crashed',
    blame: 'workload',
  });
});

t.test('an image that is not built on base runs beside the system', async (t) => {
  await mkdir(join(folder, 'small/bin'), { recursive: true });
  for (const name of ['sh', 'ls']) await copyFile('/bin/busybox', join(folder, 'small/bin', name));
  await node.succeed(['image', 'import', 'small']);
  const box = await client.sandbox({ backend: 'vm', image: 'small' });
  t.equal(await text(box, 'echo made >/made; ls /bin'), 'ls\nsh');
  t.equal(await atConsole(box, 'echo $(</sandbox/made) $(</proc/1/comm)'), 'made systemd');

  await box.stop();
});

t.test('a fork keeps files, even those that leave systemd unable to start', async (t) => {
  const box = await client.sandbox({ backend: 'vm' });
  await box.exec(
    'echo kept >/tmp/kept; echo broken >/usr/lib/systemd/broken; mv /usr/lib/systemd/{broken,systemd}',
  );
  const [child] = await box.fork(1);
  t.equal(await text(child, 'cat /tmp/kept /usr/lib/systemd/systemd'), 'kept\nbroken');
  const container = await client.sandbox({ image: await box.snapshot() });
  t.equal(await text(container, 'cat /tmp/kept; command -v systemctl'), 'kept');
  const ended = box.serial.write('poweroff\n').then(() => box.exec('sleep 1000'));
  await t.rejects(ended, { code: 'crashed', blame: 'workload' });
});
