import { existsSync } from 'node:fs';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import t from 'tap';
import { STORE } from '../container/testing/test-backend.js';
import { Launcher } from './launcher.js';
import { buildPrograms } from './programs.js';
import { runTool, withLock } from './tools.js';

const { launcher: program } = await buildPrograms({ store: STORE });
const folder = await mkdtemp(join(tmpdir(), 'rollbox-test-'));
t.teardown(() => rm(folder, { recursive: true }));

await t.test('built programs are not built again', async (t) => {
  const again = await buildPrograms({ store: STORE, onProgress: (message) => t.fail(message) });
  t.equal(again.launcher, program);
});

await t.test('each request gets its own answer, and words stay words', async (t) => {
  const launcher = await Launcher.start(program, [['enter', folder]]);
  t.teardown(() => launcher.close());
  const words = Array.from({ length: 50 }, (_, index) => `$(é) "${index}"`);
  t.same(await Promise.all(words.map((word) => launcher.run([['exec', 'echo', '', word]]))), words);
  t.equal(
    await launcher.run([
      ['open-read', '.'],
      ['exec', 'ls', '/proc/self/fd'],
    ]),
    '0 1 2 3 4',
  );

  const failing = launcher.run([
    ['enter', 'absent'],
    ['create', 'later', ''],
  ]);
  await t.rejects(failing, /^enter absent: No such file/);
  t.notOk(existsSync(join(folder, 'later')));
  await t.rejects(launcher.run([['dance']]), /dance is no instruction/);
  await t.rejects(launcher.run([['write', 'x']]), /lacks an argument/);
  await t.rejects(launcher.run([['enter', 'a\0exec']]), /NUL/);
});

await t.test('a launcher that cannot start, or that dies, says so', async (t) => {
  await t.rejects(Launcher.start(program, [['enter', join(folder, 'absent')]]), /absent: No such file/);
  await t.rejects(Launcher.start(join(folder, 'absent'), []), /ENOENT/);
  const launcher = await Launcher.start(program, []);
  await t.rejects(launcher.run([['exec', 'sh', '-c', 'kill -9 $PPID']]), /SIGKILL/);
  t.notOk(launcher.alive);
});

await t.test('a lock has one holder, and is let go after a failure', async (t) => {
  const lock = join(folder, 'lock');
  const tryLock = () => runTool('flock', ['--nonblock', lock, 'true']);
  await withLock(lock, () => t.rejects(tryLock(), /exit 1/));
  await t.rejects(
    withLock(lock, () => Promise.reject(new Error('work failed'))),
    /work failed/,
  );
  await t.resolves(tryLock());
  await t.rejects(runTool('rollbox-no-such-tool', []), /not installed/);
});
