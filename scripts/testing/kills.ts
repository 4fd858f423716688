// Runs a job while its worker, the daemon and NATS are killed. Every kill comes while a step is held at a gate, so
// none depends on how fast anything is.
import { join } from 'node:path';
import type { Test } from 'tap';
import type { Client } from '../../sdk/index.js';
import type { Task } from '../cli/run/task-file.js';
import { gate, openGate, untilHeld, untilHistory } from './gates.js';
import { readLines, writeLines } from './task-files.js';
import type { Launched, TestNode } from './test-node.js';

export type Victim = 'worker' | 'daemon' | 'nats';
export type Round = { victims: Victim[]; held: string[] };

interface Ordeal {
  readonly job: string;
  /** For `rollbox run`. */
  readonly flags: readonly string[];
  readonly tasks: Task[];
  readonly rounds: Round[];
}

async function restartWorker(client: Client, worker: Launched, start: () => Launched, held: string[]) {
  worker.child.kill('SIGKILL');
  await worker.ended;
  const next = start();
  for (const name of held) {
    const isOurs = (event) => event.type === 'opened' && event.caller.endsWith(`:${next.child.pid}`);
    await untilHistory(client, name, ({ events }) => events.some(isOurs));
  }
  return next;
}

/** Round n waits for gate n in each of its sandboxes, kills, and then opens them. Returns the results. */
export async function runUnderKills(t: Test, node: TestNode, { job, flags, tasks, rounds }: Ordeal) {
  const client = await node.connect();
  writeLines(join(node.folder, `${job}.jsonl`), tasks);
  const start = () => node.launchCli(['run', `${job}.jsonl`, '--out', `${job}.out`, ...flags]);
  let worker = start();
  for (const [round, { victims, held }] of rounds.entries()) {
    for (const name of held) await untilHeld(client, name, `${round}`);
    // The daemon goes first, or it might restart NATS before it dies.
    if (victims.includes('daemon')) await node.killDaemon();
    if (victims.includes('nats')) await node.killNats();
    if (victims.some((victim) => victim !== 'worker')) await node.up();
    if (victims.includes('worker')) worker = await restartWorker(client, worker, start, held);
    for (const name of held) await openGate(client, name, `${round}`);
  }
  const { code, stderr } = await worker.ended;
  t.equal(code, 0, stderr);

  const results = readLines(join(node.folder, `${job}.out`));
  const recorded = [];
  for (const [index, task] of tasks.entries()) {
    const { sandbox, steps, events } = await client.history(`${job}/${task.name}`);
    const shellSteps = steps.filter(({ action }) => action.kind === 'shell');
    const ends = (number: number) => events.filter((e) => e.type === 'step-finished' && e.number === number);
    recorded.push({
      end: [results[index].name, results[index].status, sandbox.status, sandbox.attempt],
      steps: shellSteps.map(({ action, number, result }) => [
        action.command,
        ends(number).length,
        result?.stdout,
      ]),
    });
  }
  const expected = tasks.map((task, index) => ({
    end: [task.name, 'done', 'stopped', 1],
    steps: task.steps.map((command, step) => [command, 1, results[index].steps[step]?.stdout]),
  }));
  t.strictSame(
    recorded,
    expected,
    'every step is recorded once, in the first attempt, as the results have it',
  );
  return results;
}

/** Gives all the tasks the same steps, each of which counts its runs in a file and in a variable of the shell. */
export async function countUnderKills(t: Test, node: TestNode, sandboxes: Task[], kills: Victim[][]) {
  const counted = kills.flatMap((_, round) => [gate(`${round}`), 'true', 'true']);
  const steps = counted.map((step, index) => `echo ${index} >> /tmp/ran; N=$((N + 1)); ${step}`);
  const tasks = sandboxes.map((task) => ({ ...task, steps: [...steps, 'echo $N: $(cat /tmp/ran)'] }));
  const held = tasks.map(({ name }) => `counters/${name}`);
  const rounds = kills.map((victims) => ({ victims, held }));
  const flags = ['--concurrency', String(tasks.length)];

  for (const result of await runUnderKills(t, node, { job: 'counters', flags, tasks, rounds }))
    t.equal(result.steps.at(-1).stdout, `${steps.length}: ${[...steps.keys()].join(' ')}\n`, result.name);
}
