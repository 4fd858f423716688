// `npm start`: kills a worker in the middle of its rollouts, resumes them, and counts what ran.
import { spawn, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { join, relative } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { hasCode, RollboxError } from '../../actors/protocol/errors.js';
import type { Client, History } from '../../sdk/index.js';
import { print, table } from '../cli/print.js';
import type { ResultLine } from '../cli/run/rollout.js';
import { parseTasks, sandboxName, type Task } from '../cli/run/task-file.js';
import { mainOnTemporaryNode, type TemporaryNode } from '../node/temporary-node.js';

const TASKS = fileURLToPath(new URL('../../../scripts/demo/tasks.jsonl', import.meta.url));
const CLI = fileURLToPath(new URL('../cli/main.js', import.meta.url));
const JOB = 'demo';
/** The step, from 1, that is held while its worker is killed. */
const HELD_STEP = 3;

const waitFor = (file: string): string => `until [ -e ${file} ]; do sleep 0.05; done`;

/** Each step first notes its number inside the sandbox, and one more step prints the notes. */
function withCounters(task: Task): Task {
  const steps = (task.steps ?? []).map((step, index) => {
    const hold = index + 1 === HELD_STEP ? `touch /tmp/held; ${waitFor('/tmp/go')}\n` : '';
    return `echo ${index + 1} >> /tmp/ran\n${hold}${step}`;
  });
  return { ...task, timeoutMs: null, steps: [...steps, 'cat /tmp/ran'] };
}

function startWorker({ folder, env, signal }: TemporaryNode, concurrency: number): ChildProcess {
  const args = ['run', 'tasks.jsonl', '--job', JOB, '--out', 'results.jsonl', '-c', `${concurrency}`];
  const worker = spawn(process.execPath, [CLI, ...args], {
    cwd: folder,
    env,
    stdio: ['ignore', 'ignore', 'pipe'],
  });
  worker.stderr.pipe(process.stderr);
  signal.addEventListener('abort', () => worker.kill('SIGKILL'));
  return worker;
}

async function untilJournal(
  client: Client,
  name: string,
  worker: ChildProcess,
  shows: (history: History) => boolean,
): Promise<void> {
  for (; worker.exitCode === null && worker.signalCode === null; await sleep(50)) {
    try {
      if (shows(await client.history(name))) return;
    } catch (error) {
      if (!hasCode(error, 'not-found')) throw error;
    }
  }
  throw new Error(`The worker ended before ${name} had got that far.`);
}

/** Prints the counters, and throws unless each step ran once. */
function judge(results: ResultLine[]): void {
  const counts = results.map(({ steps }) => {
    const ran = steps.at(-1)?.stdout.split('\n') ?? [];
    return steps.slice(0, -1).map((_, index) => ran.filter((note) => note === `${index + 1}`).length);
  });
  const rows = results.map(({ name, status }, index) => [name, status, counts[index]?.join(' ') ?? '']);
  print(table(['ROLLOUT', 'STATUS', 'TIMES EACH STEP RAN'], rows).replace(/^/gm, '   '));
  if (counts.flat().some((count) => count !== 1)) throw new Error('A step did not run exactly once.');
  print(
    `\nNo step ran twice: all ${counts.flat().length} ran once. (wrong-answer is meant to fail its check.)`,
  );
}

await mainOnTemporaryNode({}, async (node) => {
  const { client, folder } = node;
  const tasks = parseTasks(readFileSync(TASKS), TASKS, JOB).map(withCounters);
  const names = tasks.map((task) => sandboxName(JOB, task.name));
  writeFileSync(join(folder, 'tasks.jsonl'), tasks.map((task) => `${JSON.stringify(task)}\n`).join(''));

  print(`1. A temporary node is up. A worker starts ${tasks.length} rollouts, each in its own container.`);
  const first = startWorker(node, tasks.length);
  for (const name of names) {
    await untilJournal(client, name, first, ({ steps }) => steps.length > 0);
    await (await client.attach(name)).exec(waitFor('/tmp/held'));
  }

  print(`2. Every rollout is in the middle of step ${HELD_STEP}. The worker gets SIGKILL, as if preempted.`);
  if (!first.kill('SIGKILL')) throw new Error('The worker ended before it could be killed.');
  await once(first, 'exit');

  print('3. A new worker runs the same job. It replays the finished steps and joins the running ones.');
  const second = startWorker(node, tasks.length);
  const ended = once(second, 'exit');
  for (const name of names) {
    await untilJournal(client, name, second, ({ events }) => events.some(({ type }) => type === 'opened'));
    // The rollout may go on to kill every process, and stop the sandbox, before this step has its result.
    await (await client.attach(name)).files.write('/tmp/go', '').catch((error: unknown) => {
      if (!(error instanceof RollboxError) || error.retryable) throw error;
    });
  }
  if ((await ended)[0] !== 0) throw new Error('The second worker failed.');

  print('4. Counters that the steps kept inside the sandboxes:\n');
  const lines = readFileSync(join(folder, 'results.jsonl'), 'utf8').trimEnd().split('\n');
  judge(lines.map((line) => JSON.parse(line) as ResultLine));
  print(`
The temporary node is being removed. To try next:
   npx rollbox shell
   npx rollbox run ${relative(process.cwd(), TASKS)} --job first --out results.jsonl
   npx rollbox ls
   npx rollbox down
docs/sdk.md shows how to drive sandboxes from your own code.`);
});
