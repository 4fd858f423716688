// `diskMb`, the hard limit on what a sandbox writes.
import { MiB, type Group, type Site, errorOf, patternSource, until } from './driver.js';

const NO_SPACE = /No space left on device/;

export async function diskRows(t: Group, site: Site): Promise<void> {
  const box = await site.sandbox(t, { diskMb: 32 });
  const heldMb = async (): Promise<number> => (await site.backend.measureDisk([box.placement.id]))[0]!.sizeMb;

  for (const folder of ['/', '/tmp/', '/dev/shm/']) {
    await t.test(`64 MiB written to ${folder} stop at 32`, async (t) => {
      t.ok(Number(await box.text(`df -m --output=size ${folder} | tail -1`)) <= 34, 'df shows the limit');
      t.match(await box.exec(`head -c 64M /dev/zero > ${folder}big`), { exitCode: 1, err: NO_SPACE });
      const storedMb = Number(await box.text(`stat -c %s ${folder}big`)) / MiB;
      t.ok(storedMb > 31 && storedMb < 33, `${storedMb} MiB were stored`);
      t.equal((await box.shell('echo alive')).out, 'alive\n');
      t.match(await errorOf(box.write(`${folder}more`, patternSource(2 * MiB))), {
        code: 'file-error',
        blame: 'workload',
        details: { errno: 'ENOSPC' },
      });
      t.ok((await box.list(folder)).some(({ name }) => name === 'big'));
      t.match(await box.read('/etc/passwd'), /^root:/);
      await box.remove(`${folder}big`);
      await box.write(`${folder}more`, patternSource(2 * MiB));
      await box.remove(`${folder}more`);
    });
  }

  await t.test('one call to fallocate, and empty files, meet the limit too', async (t) => {
    t.match(await box.exec('fallocate -l 64M /big'), { exitCode: 1, err: NO_SPACE });
    await box.remove('/big');
    t.match(await box.exec('mkdir /many && cd /many && seq 5000 | xargs touch'), { err: NO_SPACE });
    t.ok(Number(await box.text('ls /many | wc -l')) > 4000);
    await box.remove('/many');
    t.ok(await box.holds('touch /one'));
  });

  await t.test('the files and the limit hold after adoption, and freed space goes back', async (t) => {
    const sum = await box.text('head -c 24M /dev/urandom > /kept && sync /kept && md5sum /kept');
    await site.adopt(box, []);
    t.equal(await box.text('md5sum /kept'), sum);
    t.match(await box.exec('head -c 16M /dev/zero > /big'), { exitCode: 1, err: NO_SPACE });
    // Only the want of memory makes a sandbox's writes reach the node at once.
    await site.backend.reclaim(box.placement.id, 'cache');
    await until('the node holds the files', async () => (await heldMb()) > 20);
    await box.text('rm /kept /big');
    await until('the node has the space back', async () => (await heldMb()) < 4);
    t.has(await site.backend.measureDisk([box.placement.id, 'absent']), [{ damaged: false }, null]);
  });

  await t.test('without diskMb, use is measured wherever it hides', async (t) => {
    const free = await site.sandbox(t);
    // The backends differ. A machine's disk is one file, which costs the node only the blocks that reach it.
    const isMachine = site.backend.kind !== 'container';
    const fill = (size: string, path: string): string =>
      isMachine ? `head -c ${size} /dev/urandom >${path} && sync` : `fallocate -l ${size} ${path}`;
    const deep =
      'import os\nfor _ in range(3000): os.mkdir("d"); os.chdir("d")\nopen("f", "w").write("x" * 2**23)';
    await free.text(['python3', '-c', deep], { cwd: '/tmp' });
    if (isMachine) await free.text('sync');
    const [before] = await site.backend.measureDisk([free.placement.id]);
    t.ok(before!.sizeMb >= 8, 'below the longest path');
    t.ok(isMachine ? before!.inodes < 100 : before!.inodes > 3000, `${before!.inodes} of the node's inodes`);
    await free.text(`${fill('8M', '/a')} && ln /a /b && truncate -s 1T /sparse`);
    await free.text(`${fill('16M', '/gone')} && exec 3</gone 4</gone && rm /gone; sleep 600 & sleep 600 &`);
    const [after] = await site.backend.measureDisk([free.placement.id]);
    t.equal(Math.round(after!.sizeMb - before!.sizeMb), 24, 'each file once, deleted or not, and no holes');
  });
}
