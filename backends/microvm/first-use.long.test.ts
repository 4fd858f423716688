// A home on a small disk of its own, which has none of what other tests have built.
import { mkdirSync, rmSync } from 'node:fs';
import { dirname, join } from 'node:path';
import t from 'tap';
import { SILENT } from '../../actors/ports/world.js';
import { TestBackend } from '../container/testing/test-backend.js';
import { roomAt } from '../host/disk-watch.js';
import { machineSite } from '../host/qemu/qemu-process.js';
import { runTool } from '../host/tools.js';
import { Driver, Site } from '../testing/driver.js';
import { MicrovmBackend } from './backend.js';

const HOME_MB = 1536;

const node = await TestBackend.prepare(t, { below: 'home' });
const file = join(dirname(node.home), 'home.ext4');
mkdirSync(node.home);
await runTool('mke2fs', ['-q', '-t', 'ext4', '-b', '4096', file, `${HOME_MB}M`]);
await runTool('mount', ['-o', 'loop', file, node.home]);
t.teardown(async () => {
  await node.removeEverything();
  await runTool('umount', ['--lazy', node.home]);
});
await node.reopen();
const backend = new MicrovmBackend({ site: machineSite(node.backend, SILENT) });
t.teardown(() => backend.close());

const placement = await new Site(backend).placement();
const heard: string[] = [];
const box = new Driver(
  await backend.create({ ...placement, onProgress: (line) => heard.push(line) }),
  placement,
);

await t.test('the first creation says what it waits for', async (t) => {
  t.match(heard.join('\n'), /Downloading Debian's kernel.*Booting the template/s);
});

await t.test("a write waits while the node's disk is full, and then succeeds", async (t) => {
  t.ok(roomAt(node.home).totalMb <= HOME_MB);
  const ballast = join(node.home, 'ballast');
  await runTool('fallocate', ['--length', `${roomAt(node.home).freeMb - 8}M`, ballast]);
  const { qmp } = backend.runner.machine(placement.id);
  const refused = new Promise((resolve) =>
    qmp.listen((event, data) => event === 'BLOCK_IO_ERROR' && resolve(data)),
  );
  const writing = box.exec('dd if=/dev/zero of=/big bs=1M count=32 conv=fsync');
  t.has(await refused, { nospace: true });
  rmSync(ballast);
  t.has(await writing, { exitCode: 0 });
});
