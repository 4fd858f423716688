import { failure } from '../../actors/protocol/errors.js';
import { digestOf, errorOf, KiB, MiB, patternSource, until, type Group, type Site } from './driver.js';

export async function fileRows(t: Group, site: Site): Promise<void> {
  const box = await site.sandbox(t);
  const about = (path: string): Promise<string> => box.text(['stat', '-c', '%a %U', path]);
  const refusal = async (attempt: Promise<unknown>): Promise<string> => {
    const { code, blame, details } = await errorOf(attempt);
    return `${blame} ${code} ${details.errno}`;
  };

  await t.test('files of any size come back as they went in', async (t) => {
    for (const size of [0, 129 * KiB, MiB + 1, 300 * MiB]) {
      const source = patternSource(size);
      const digest = await digestOf(source.read(0));
      await box.write('/tmp/data', source);
      t.equal(await box.text(['stat', '-c', '%s', '/tmp/data']), `${size}`);
      t.equal(await box.reading('/tmp/data', digestOf), digest, `${size} bytes`);
    }
    await box.remove('/tmp/data');
  });

  await t.test('an interrupted write changes nothing', async (t) => {
    await box.write('/tmp/atomic/file', 'old');
    const broken = patternSource(4 * MiB, async (offset) => {
      if (offset < 2 * MiB) return;
      t.equal(await box.read('/tmp/atomic/file'), 'old', 'while it is under way');
      throw failure('unavailable', 'The store is away.');
    });
    t.has(await errorOf(box.write('/tmp/atomic/file', broken)), { code: 'unavailable' });
    await until('no draft is left', async () => (await box.list('/tmp/atomic')).length === 1);
    t.equal(await box.read('/tmp/atomic/file'), 'old');
  });

  await t.test('a write keeps mode, owner and links unless told otherwise', async (t) => {
    await box.write('/srv/a b/$x\n', 'odd');
    t.equal(await about('/srv/a b/$x\n'), '644 root');
    await box.write('/srv/own/tool', '1', { mode: 0o4750, user: 'user' });
    t.same([await about('/srv/own'), await about('/srv/own/tool')], ['755 user', '4750 user']);
    await box.text('ln -s own/tool /srv/link');
    await box.write('/srv/link', '2');
    t.same([await box.read('/srv/own/tool'), await about('/srv/own/tool')], ['2', '4750 user']);
    t.equal(await refusal(box.write('/srv/new', '', { user: 'nobody-here' })), 'workload file-error EINVAL');
  });

  await t.test('a listing is sorted, and bounded', async (t) => {
    await box.text('mkdir -p /tmp/l/b; cd /tmp/l; printf 123 >c; ln -s none a; mkfifo d');
    t.has(await box.list('/tmp/l'), [
      { name: 'a', type: 'symlink' },
      { name: 'b', type: 'directory', mode: 0o755 },
      { name: 'c', type: 'file', sizeBytes: 3, mode: 0o644 },
      { name: 'd', type: 'other' },
    ]);
    t.equal(await refusal(box.list('/tmp/l', 3)), 'workload file-error E2BIG');
    await box.text('mkdir /tmp/many; cd /tmp/many; seq -f %0100g 3000 | xargs touch');
    t.equal((await box.list('/tmp/many', 3000)).length, 3000);
  });

  await t.test('removal takes a tree of any depth, and follows no link', async (t) => {
    const nest =
      'import os\nfor _ in range(1100): os.mkdir("deep"); os.chdir("deep"); os.symlink("/srv", "out")';
    await box.text(['python3', '-c', nest], { cwd: '/tmp' });
    await box.remove('/tmp/deep');
    await box.remove('/srv/link');
    t.equal(await refusal(box.list('/tmp/deep')), 'workload file-not-found ENOENT');
    t.equal(await box.read('/srv/own/tool'), '2');
  });

  await t.test('what is no regular file is refused, never waited for', async (t) => {
    await box.text('ln -s loop /tmp/loop');
    for (const [path, errno] of [
      ['/tmp/l/d', 'EINVAL'],
      ['/dev/zero', 'EINVAL'],
      ['/tmp', 'EISDIR'],
      ['/tmp/loop', 'ELOOP'],
      ['/etc/passwd/x', 'ENOTDIR'],
    ]) {
      t.equal(await refusal(box.read(path)), `workload file-error ${errno}`, `read ${path}`);
      t.equal(
        await refusal(box.write(path, patternSource(MiB))),
        `workload file-error ${errno}`,
        `write ${path}`,
      );
    }
    t.equal(await refusal(box.list('/tmp/l/d')), 'workload file-error ENOTDIR');
    t.equal(await refusal(box.read('/none')), 'workload file-not-found ENOENT');
    t.equal(await refusal(box.remove('/none')), 'workload file-not-found ENOENT');
  });

  await t.test('the limit on a read holds for files that hide their size', async (t) => {
    t.match(await box.read('/proc/version'), /^Linux/);
    t.equal(await refusal(box.read('/proc/version', 5)), 'workload file-error EFBIG');
    t.equal(await refusal(box.read('/tmp/l/c', 2)), 'workload file-error EFBIG');
    t.equal(await box.read('/tmp/l/c', 3), '123');
  });

  await t.test('a reader that stops reading holds up nothing', async (t) => {
    await box.write('/tmp/data', patternSource(8 * MiB));
    t.equal(await box.reading('/tmp/data', () => box.text('echo free')), 'free');
    await until('its helper is gone', async () => (await box.text(['pgrep', '-c', '.'])) === '1');
  });

  await t.test("what is written counts against the sandbox's memory", async (t) => {
    const small = await site.sandbox(t, { memoryMb: 64 });
    const allocate = ['python3', '-c', 'b"x"*(40<<20)'];
    t.has(await small.exec(allocate), { exitCode: 0 });
    await small.write('/dev/shm/data', patternSource(30 * MiB));
    t.has(await small.exec(allocate), { outcome: 'out-of-memory' });
  });
}
