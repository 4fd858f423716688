// Jobs run to their end while the worker, the daemon and NATS are killed. Every kill comes while a step is held
// at a gate, so none depends on how fast anything is.
import { join } from 'node:path';
import t, { type Test } from 'tap';
import type { Client } from '../../../sdk/index.js';
import { gate, openGate, untilHeld, untilHistory } from '../../testing/gates.js';
import { publicData, readLines, writeLines } from '../../testing/task-files.js';
import { TestNode, type Launched } from '../../testing/test-node.js';

type Victim = 'worker' | 'daemon' | 'nats';
type Round = { victims: Victim[]; held: string[] };

// Three InterCode commands never end. A limit on CPU time stops them alike on a busy machine and an idle one.
const FLAGS = ['--concurrency', '4', '--cpu-timeout', '3s'];

const node = await TestNode.start(t);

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
async function runUnderKills(t: Test, job: string, tasks, rounds: Round[]) {
  const client = await node.connect();
  writeLines(join(node.folder, `${job}.jsonl`), tasks);
  const start = () => node.launchCli(['run', `${job}.jsonl`, '--out', `${job}.out`, ...FLAGS]);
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

t.test('counters inside the sandboxes show that each step ran once', async (t) => {
  const victims: Victim[][] = [
    ['worker'],
    ['daemon'],
    ['nats'],
    ['daemon', 'nats'],
    ['worker', 'daemon', 'nats'],
  ];
  const counted = victims.flatMap((_, round) => [gate(`${round}`), 'true', 'true']);
  const steps = counted.map((step, index) => `echo ${index} >> /tmp/ran; N=$((N + 1)); ${step}`);
  const tasks = ['a', 'b', 'c', 'd'].map((name) => ({ name, steps: [...steps, 'echo $N: $(cat /tmp/ran)'] }));
  const held = tasks.map(({ name }) => `counters/${name}`);

  const results = await runUnderKills(
    t,
    'counters',
    tasks,
    victims.map((victims) => ({ victims, held })),
  );
  for (const result of results)
    t.equal(result.steps.at(-1).stdout, `${steps.length}: ${[...steps.keys()].join(' ')}\n`);
});

const { path, skip } = publicData('intercode.jsonl');
t.test('InterCode runs to its end through three kills of each', { skip }, async (t) => {
  const tasks = readLines(path);
  t.strictSame([tasks.length, tasks.flatMap(({ steps }) => steps).length], [134, 919]);
  // Nine episodes get a gate after their set-up. The others run on meanwhile, and are hit wherever they are.
  const gated = tasks.filter(({ files }) => files).filter((_, index) => index % 12 === 6);
  const rounds = gated.map((task, round): Round => {
    task.steps.splice(1, 0, `echo ran >> /tmp/ran; ${gate(`${round}`)}; cat /tmp/ran`);
    return {
      victims: [(['worker', 'daemon', 'nats'] as const)[round % 3]],
      held: [`intercode/${task.name}`],
    };
  });
  t.equal(rounds.length, 9);

  const results = await runUnderKills(t, 'intercode', tasks, rounds);
  t.strictSame(
    gated.map((task) => results[tasks.indexOf(task)].steps[1].stdout),
    Array(9).fill('ran\n'),
  );
});
