// A rollout worker. Kill it at any moment and run it again with the same job: it replays what was done, joins
// what is running, and goes on. On SIGTERM, which is how a scheduler takes the GPUs away, it pauses its sandboxes.
//
//   node dist/sdk/examples/worker.js JOB
import { once } from 'node:events';
import { connect, PlatformError, WorkloadError, type Client, type Sandbox } from 'rollbox';

interface Task {
  readonly name: string;
  readonly source: string;
  readonly check: string;
}

const TURNS_MAX = 8;
const TASKS: Task[] = [
  { name: 'add', source: 'def f(a, b):\n    return a - b\n', check: 'assert f(2, 3) == 5' },
  { name: 'multiply', source: 'def f(a, b):\n    return a - b\n', check: 'assert f(2, 3) == 6' },
];

/** Stands in for a model. Like one, it does not say the same thing twice. Null ends the rollout. */
async function policy(transcript: readonly string[]): Promise<string | null> {
  const script = ['cd /tmp/task && cat f.py', "sed -i 's/a - b/a + b/' f.py", 'python3 -B f.py'];
  const command = script[transcript.length];
  return command ? `${command} # sample ${Math.random()}` : null;
}

async function play(box: Sandbox, task: Task): Promise<number> {
  await box.files.write('/tmp/task/f.py', task.source);
  const transcript: string[] = [];
  for (let turn = 0; turn < TURNS_MAX; turn++) {
    const command = await box.remember(`turn-${turn}`, () => policy(transcript), { inputs: transcript });
    if (command === null) break;
    const { stdout } = await box.shell(command, { timeoutMs: 60_000, mergeStderr: true });
    transcript.push(`$ ${command}\n${stdout}`);
  }
  // Nothing that the model left running may touch the check.
  await box.killProcesses();
  const verdict = await box.exec(['python3', '-B', '-c', `from f import f; ${task.check}`], {
    cwd: '/tmp/task',
  });
  return verdict.ok ? 1 : 0;
}

/** A reward of null is masked: the trainer leaves that rollout out of its batch. */
async function rollout(client: Client, job: string, task: Task): Promise<object> {
  const name = `${job}/${task.name}`;
  try {
    const box = await client.sandbox({ name, labels: { job } });
    const reward = await play(box, task).catch((error: unknown) => {
      // The model wrecked its sandbox, and that is its own failure.
      if (error instanceof WorkloadError) return 0;
      throw error;
    });
    await client.annotate(name, { reward });
    await box.stop();
    return { name, reward, resumed: box.resumed };
  } catch (error) {
    // Bad luck says nothing about the model. A CallerError is a bug in this program, and ends it.
    if (error instanceof PlatformError) return { name, reward: null, masked: error.code };
    throw error;
  }
}

const job = process.argv[2] ?? 'example';
const preempted = once(process, 'SIGTERM').then(() => null);
await using client = await connect();
const results = await Promise.race([Promise.all(TASKS.map((task) => rollout(client, job, task))), preempted]);
if (results) {
  for (const result of results) console.log(JSON.stringify(result));
} else {
  // Any further step would wake its sandbox again, so the rollouts lose their client first.
  await client.close();
  await using last = await connect();
  const { paused } = await last.pause({ labels: { job } });
  console.error(`Paused ${paused} sandboxes. The same job again goes on from here.`);
  process.exitCode = 143;
}
