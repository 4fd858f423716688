import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { ASSUMPTIONS } from './assumptions.js';
import { runNode, sim } from '../testing/command.js';
import { PLANTED_BUGS } from '../testing/planted-bugs.js';
import { SCALE_UNIT, checkScenario, resized } from './scenario.js';

const SMALL = {
  cluster: { nodes: 8, graceSeconds: 10 },
  workload: { sandboxes: 2000, burst: 600, rampPerSecond: 250, secondsBetweenSteps: 20, holdSeconds: 2 },
  failures: { nodes: 2, workersAwaySeconds: 3 },
};
const TINY = {
  cluster: { nodes: 1 },
  workload: { sandboxes: 5, holdSeconds: 0 },
  failures: { workers: false },
};

await t.test('a small cluster fills, takes a burst, loses nodes and workers, and empties', async (t) => {
  const folder = t.testdir({ 'small.json': JSON.stringify(SMALL) });
  const page = join(folder, 'page.html');
  const { code, stdout } = await sim('--scenario', join(folder, 'small.json'), '--json', '--html', page);
  const result = JSON.parse(stdout);
  t.same({ code, violations: result.violations }, { code: 0, violations: [] });
  t.match(result, { refused: 0, rampLatency: { count: 1400 }, burstLatency: { count: 600 } });
  t.ok(result.sandboxesAtPeak >= 2000);
  t.equal(result.samples.at(-1).sandboxes, 0);
  // These are virtual times, so they do not depend on the machine that runs the test.
  const ceiling = 8 * ASSUMPTIONS.creationsPerSecondPerNode.value;
  t.ok(
    result.burstPerSecond > ceiling / 2 && result.burstPerSecond <= ceiling,
    'the burst is near what 8 nodes can start',
  );
  t.ok(Math.max(...result.sandboxesPerNode) < 1.2 * 250, 'the nodes are balanced');
  const { sandboxesLost, recordedLostAfterSeconds, sandboxesResumed, stepsReplayed } = result.recovery;
  t.ok(sandboxesLost > 400 && recordedLostAfterSeconds > 10 && recordedLostAfterSeconds < 20);
  t.ok(sandboxesResumed > 400 && stepsReplayed >= sandboxesResumed);

  const html = readFileSync(page, 'utf8');
  t.equal(html.match(/<svg/g).length, 8);
  t.notMatch(html, /NaN|undefined|Infinity|<script|src=|href=/);
});

await t.test('a cluster that is too small refuses the rest, which is no violation', async (t) => {
  const full = { ...TINY, cluster: { nodes: 1, sandboxesPerNodeMax: 3 } };
  const folder = t.testdir({ 'full.json': JSON.stringify(full) });
  const { code, stdout } = await sim('--scenario', join(folder, 'full.json'));
  t.equal(code, 0);
  t.match(stdout, /Refused as overloaded +2\n/);
  t.match(stdout, /Assumption +Basis\n[\d.]+ ms to start/);
});

for (const bug of [
  'a step run before its append',
  'a result forgotten before its append',
  'nobody takes a dead node over',
]) {
  await t.test(`the scale judge catches "${bug}"`, async (t) => {
    const { stdout } = await runNode('sim/testing/hunt.js', [bug, '--scale']);
    t.equal(JSON.parse(stdout)[0]?.check, PLANTED_BUGS[bug].caughtBy);
  });
}

await t.test('a byte order mark, UTF-16 and any line breaks give the same run', async (t) => {
  const text = JSON.stringify(TINY).replaceAll(',', ',\r\n');
  const files = {
    plain: JSON.stringify(TINY),
    marked: `\ufeff${text}`,
    little: Buffer.from(`\ufeff${text}`, 'utf16le'),
    big: Buffer.from(text, 'utf16le').swap16(),
  };
  const folder = t.testdir(files);
  const digests = new Set();
  for (const file of Object.keys(files)) {
    digests.add(JSON.parse((await sim('--scenario', join(folder, file), '--json')).stdout).digest);
  }
  t.equal(digests.size, 1);
});

await t.test('a bad file is refused with its cause', async (t) => {
  const folder = t.testdir({
    cut: '{"cluster": {',
    empty: '',
    twice: '{"costs": {}, "costs": {}}',
    good: '{}',
  });
  const refusal = (file: string, ...more: string[]): Promise<unknown> =>
    sim('--scenario', join(folder, file), ...more);
  t.match(await refusal('absent'), { code: 2, stderr: /no scenario .* Give scale-unit/ });
  t.match(await refusal('cut'), { code: 2, stderr: /not JSON/ });
  t.match(await refusal('empty'), { code: 2, stderr: /must hold one JSON object/ });
  t.match(await refusal('twice'), { code: 2, stderr: /"costs" is given twice/ });
  t.match(await refusal('good', '--html', join(folder, 'no/page.html')), { code: 2, stderr: /Cannot write/ });
});

await t.test('fields are checked, alone and together', async (t) => {
  const refuses = (value: unknown, message: RegExp): unknown =>
    t.throws(() => checkScenario(value, 'f'), message);
  refuses({ cluster: { node: 4 } }, /unknown field "cluster.node"/);
  refuses({ cluster: { nodes: '4' } }, /"cluster.nodes": expected number/);
  refuses({ workload: { sandboxes: 2e6 } }, /"workload.sandboxes": .*1000000/);
  refuses({ workload: { sandboxes: 10, burst: 11 } }, /"workload.burst" is part of/);
  refuses({ cluster: { nodes: 2 }, failures: { nodes: 2 } }, /so that one survives/);
  refuses(null, /expected object/);
  t.same(checkScenario({}, 'f'), SCALE_UNIT);
  t.match(resized(SCALE_UNIT, 16), { workload: { sandboxes: 38_000, burst: 3200 }, failures: { nodes: 1 } });
});
