// A sandbox whose `diskMb` is more than its node's disk can supply.
import { mkdirSync } from 'node:fs';
import { dirname, join } from 'node:path';
import t from 'tap';
import { roomAt } from '../host/disk-watch.js';
import { runTool } from '../host/tools.js';
import { TestBackend } from './testing/test-backend.js';

const HOME_MB = 32;

await t.test('a write that the node fails to store marks the sandbox as damaged', async (t) => {
  const site = await TestBackend.prepare(t, { below: 'home' });
  const file = join(dirname(site.home), 'home.ext4');
  mkdirSync(site.home);
  await runTool('mke2fs', ['-q', '-t', 'ext4', '-b', '4096', file, `${HOME_MB}M`]);
  await runTool('mount', ['-o', 'loop,errors=continue', file, site.home]);
  try {
    await site.reopen();
    t.ok(roomAt(site.home).totalMb <= HOME_MB);
    const box = await site.create('overdrawn', { diskMb: 64 });
    t.ok(Number(await box.text('df -m --output=size / | tail -1')) < 70);
    t.has(await site.backend.measureDisk(['overdrawn']), [{ damaged: false }]);
    t.has(await box.run('dd if=/dev/zero of=/big bs=1M count=48 conv=fsync'), { exitCode: 1 });
    t.has(await site.backend.measureDisk(['overdrawn']), [{ damaged: true }]);
  } finally {
    await site.removeEverything();
    await runTool('umount', ['--lazy', site.home]);
  }
});
