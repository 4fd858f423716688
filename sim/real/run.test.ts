// `rollbox sim --real`, end to end.
import { existsSync, mkdirSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { leftovers } from '../../backends/container/index.js';
import { TestNode, until } from '../../scripts/testing/test-node.js';
import { FAULT_GROUPS, FAULTS } from './faults.js';
import { randomRound } from './rounds.js';
import { NODES } from './site.js';

/** A command line with no node of its own, whose runs make their folders in `scratch`. */
function commandLine(t): { shell: TestNode; scratch: string; env: NodeJS.ProcessEnv } {
  const shell = new TestNode(t);
  const scratch = join(shell.folder, 'scratch');
  mkdirSync(scratch);
  return { shell, scratch, env: { TMPDIR: scratch } };
}

/** The processes that have inherited a run's environment. */
function processesOf(scratch: string): string[] {
  return readdirSync('/proc').filter((pid) => {
    try {
      return (
        /^\d+$/.test(pid) && readFileSync(`/proc/${pid}/environ`, 'latin1').includes(`TMPDIR=${scratch}\0`)
      );
    } catch {
      return false; // It has ended, or is not ours.
    }
  });
}

t.test('the seed decides the rounds, and they reach every fault', async (t) => {
  const rounds = (seed: number) => Array.from({ length: 100 }, (_, number) => randomRound(seed, number));
  t.same(rounds(1), rounds(1));
  t.notSame(rounds(1), rounds(2));
  t.same(new Set(rounds(1).flat()).size, FAULT_GROUPS.flat().length);
});

t.test('the tour of all faults breaks no promise', async (t) => {
  const { shell, scratch, env } = commandLine(t);
  const { code, stdout, stderr } = await shell.cli(['sim', '--real', '--json'], { env });
  t.equal(code, 0, 'it succeeds', { stderr });
  const verdict = JSON.parse(stdout);
  t.same(verdict.violations, []);
  t.same(Object.keys(verdict.faults), Object.keys(FAULTS).sort());
  for (const count of ['stepsAcknowledged', 'commandsRun', 'takeovers']) t.ok(verdict[count] > 0, count);
  t.ok(verdict.sandboxes.lost > 0 && verdict.sandboxes.stopped > 0, 'some were lost, and some finished');
  t.same(readdirSync(scratch), []);
  t.same(processesOf(scratch), []);
});

t.test('Ctrl-C in the middle of a fault leaves nothing', async (t) => {
  const { shell, scratch, env } = commandLine(t);
  const { child, printed, ended } = shell.launchCli(['sim', '--real', '--duration', '1h'], { env });
  await until('a fault strikes', () => /after \d+ steps/.test(printed.stderr) || child.exitCode !== null);
  const homes = NODES.map((node) => join(scratch, readdirSync(scratch)[0], node));
  const left = async () => (await Promise.all(homes.map(leftovers))).flat();
  t.ok((await left()).length > 0, 'there is something to clean up');
  t.ok(processesOf(scratch).length > NODES.length);

  child.kill('SIGINT');
  t.equal((await ended).code, 130);
  t.same(await left(), []);
  t.same(processesOf(scratch), []);
  t.notOk(existsSync(homes[0]));
});

t.test('a duration past the limit is refused', async (t) => {
  const { code, stderr } = await new TestNode(t).cli(['sim', '--real', '--duration', '2h']);
  t.equal(code, 2);
  t.match(stderr, /at most 1h/);
});
