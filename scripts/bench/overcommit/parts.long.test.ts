import { mkdirSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import t from 'tap';
import { TestNode, until } from '../../testing/test-node.js';
import { figure, reportTable } from './figures.js';

function bench(t, ...args: string[]) {
  const node = new TestNode(t);
  const TMPDIR = join(node.folder, 'tmp');
  mkdirSync(TMPDIR);
  const main = fileURLToPath(new URL('../main.js', import.meta.url));
  const hasSwap = () => readFileSync('/proc/swaps', 'utf8').includes(TMPDIR);
  return { TMPDIR, hasSwap, ...node.launch(process.execPath, [main, ...args], { env: { TMPDIR } }) };
}

t.test('a figure is held against its target, and one that is no number misses', async (t) => {
  const met = (value: number) =>
    (['at most', 'under', 'at least', 'exactly'] as const).map((is) => figure('', value, '', [is, 2]).met);
  t.strictSame([1, 2, 3, NaN].map(met), [
    [true, true, false, false],
    [true, false, true, true],
    [false, false, true, false],
    [false, false, false, false],
  ]);
  const text = reportTable('part', { each: figure('each', 1.3, 'MiB', ['at most', 1.25]) });
  t.match(text, /each +1\.30 MiB +at most 1\.25 MiB: MISSED/);
});

t.test('tiny runs give every figure, and clean up', async (t) => {
  const { ended, TMPDIR, hasSwap } = bench(
    t,
    ...['--only=density,recovery', '--containers=4', '--steps=3', '--idle=100ms'],
    ...['--only=pause', '--pause-sandboxes=2', '--pause-memory=8MiB', '--json'],
  );
  const { code, stdout, stderr } = await ended;
  t.equal(code, 0, stderr);
  const { machine, sizes, ...parts } = JSON.parse(stdout);
  t.strictSame(Object.keys(parts), ['pause', 'density', 'recovery']);
  t.match(parts, {
    pause: { intact: { value: 2, met: true } },
    density: { answers: { value: 4, met: true } },
    recovery: { answers: { value: 4, met: true } },
  });
  t.ok(parts.recovery.entries.value >= 4 * 3, 'the plain read saw every step');
  t.strictSame([readdirSync(TMPDIR), hasSwap()], [[], false]);
});

t.test('Ctrl-C leaves nothing, swap included', async (t) => {
  // Its last part waits for a day, so the signal cannot come too late.
  const { child, ended, printed, TMPDIR, hasSwap } = bench(
    t,
    ...['--only=pause,density', '--pause-sandboxes=2', '--pause-memory=8MiB', '--containers=2', '--idle=1d'],
  );
  await until('its swap is on', () => hasSwap() || printed.stderr.includes('density'));
  child.kill('SIGINT');
  t.equal((await ended).code, 130);
  t.strictSame([readdirSync(TMPDIR), hasSwap()], [[], false]);
});
