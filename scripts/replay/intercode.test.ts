// Recorded InterCode episodes, run by a worker that is killed at a gate, and then read with every command.
import { join } from 'node:path';
import t from 'tap';
import { gate, openGate, untilHeld, untilHistory } from '../testing/gates.js';
import { publicData, readLines, writeLines } from '../testing/task-files.js';
import { TestNode, until } from '../testing/test-node.js';

const { path, skip } = publicData('intercode.jsonl');
const [GOOD, TWIN, SHORT, KILLED] = ['ic/good', 'ic/twin', 'ic/short', 'ic/killed'];
const HELD = `echo waiting; ${gate('a')}; echo released`;

/** One episode four times: twice as recorded, once with another last command, and once with a gate. */
function tasksOf(episodes) {
  const [episode, ...others] = episodes.slice(0, 6);
  const steps = episode.steps.with(-1, `{ ${episode.steps.at(-1)}; } > /tmp/answer`);
  const sample = { ...episode, steps, labels: { group: 'java' }, verify: 'test -e /tmp/answer' };
  return [
    { ...sample, name: 'good' },
    { ...sample, name: 'twin' },
    { ...sample, name: 'short', steps: steps.with(-1, 'seq 300000; cat /tests/expected') },
    { ...sample, name: 'killed', steps: steps.toSpliced(1, 0, HELD) },
    ...others,
  ];
}

t.test('InterCode with a killed worker', { skip }, async (t) => {
  const node = await TestNode.start(t);
  const client = await node.connect();
  const tasks = tasksOf(readLines(path));
  writeLines(join(node.folder, 'ic.jsonl'), tasks);
  // One at a time, so that the kill finds only the gated rollout under way.
  const start = () => node.launchCli(['run', 'ic.jsonl', '--out', 'ic.out', '--concurrency', '1']);

  const first = start();
  await untilHeld(client, KILLED, 'a');
  const follower = node.launchCli(['replay', KILLED, '--follow']);
  await until('the running command shows its output', () => follower.printed.stdout.includes('│ waiting\n'));
  first.child.kill('SIGKILL');
  await first.ended;
  const second = start();
  await untilHistory(client, KILLED, ({ events }) => events.some(({ type }) => type === 'opened'));
  await until('the new worker shows', () => follower.printed.stdout.includes('● resumed'));
  t.notMatch(follower.printed.stdout, '│ released');
  await openGate(client, KILLED, 'a');
  t.equal((await second.ended).code, 0);
  const results = readLines(join(node.folder, 'ic.out'));

  const followed = await follower.ended;
  t.match(followed, { code: 0, stdout: /│ waiting\n[^]*● resumed[^]*│ released\n[^]*└ ok[^]*· stopped/ });
  t.equal(followed.stdout.match(/│ (waiting|released)\n/g).length, 2, 'no line comes twice');

  await node.succeed(['export', '--label', 'job=ic', '--out', 'ic.sqlite']);
  const QUESTIONS = {
    text: ['replay', KILLED],
    record: ['replay', KILLED, '--json'],
    state: ['replay', KILLED, '--at', '3', '--json'],
    group: ['replay', '--label', 'group=java'],
    large: ['replay', SHORT, '--step', '5', '--json'],
    same: ['diff', GOOD, TWIN],
    parted: ['diff', GOOD, SHORT, '--json'],
    found: ['search', '/tests/', '--json'],
    lines: ['export', '--label', 'job=ic'],
  };
  const ask = async (keys: string[], ...more: string[]) => {
    const answers = keys.map(async (key) => [key, await node.cli([...QUESTIONS[key], ...more])]);
    return Object.fromEntries(await Promise.all(answers));
  };
  const answers = await ask(Object.keys(QUESTIONS));
  const json = (key: string) => JSON.parse(answers[key].stdout);

  t.match(answers.text.stdout, /^ic\/killed {2}stopped/);
  t.match(answers.text.stdout, /3 \$ echo waiting[^]*│ released\n[^]*● resumed {2}worker \S+ took over/);
  t.match(answers.text.stdout, /\nreward 1 {2}The model or the task[^]*a change of worker/);

  const { steps, verdict, notes } = json('record');
  const shellSteps = steps.filter(({ action }) => action.kind === 'shell');
  t.strictSame(
    shellSteps.map(({ action, result }) => [action.command, result.stdout, result.exitCode]),
    results[3].steps.map(({ command, stdout, exitCode }) => [command, stdout, exitCode]),
  );
  t.strictSame(
    shellSteps.map(({ caller }) => Number(caller.split(':').at(-1))),
    [first, first, second, second, second].map(({ child }) => child.pid),
  );
  t.match(verdict, { cause: 'workload', reward: 1 });
  t.strictSame(
    notes.map(({ kind }) => kind).filter((kind) => kind !== 'outage' && kind !== 'reclaimed'),
    ['created', 'ready', 'opened', 'ended', 'annotated'],
  );
  t.match(json('state'), {
    phase: 'running',
    positions: 3,
    stepsBeforeToken: 4,
    info: { status: 'running' },
  });
  t.strictSame(json('state').info.annotations, {});
  t.equal(json('large').steps[0].result.stdout, results[2].steps[3].stdout);

  // The second worker opens the rollouts that have ended too, which resumes nothing.
  const cells = answers.group.stdout
    .split('\n')
    .slice(0, 5)
    .map((line) => line.split(/ +/).join(' '));
  t.strictSame(cells, [
    'NAME STATUS REWARD BLAME STEPS TIMEOUTS TRUNCATED RESUMED',
    'ic/good stopped 1 - 7 0 0 0',
    'ic/killed stopped 1 - 10 0 0 1',
    'ic/short stopped 0 - 7 0 1 0',
    'ic/twin stopped 1 - 7 0 0 0',
  ]);
  t.match(answers.group.stdout, /4 rollouts, mean reward 0.75\n.*rollbox diff ic\/good ic\/short\n/);

  t.match(answers.same, { code: 0, stdout: /Every step is the same\./ });
  t.equal(answers.parted.code, 1);
  t.strictSame(
    json('parted').pairs.map(({ difference }) => difference),
    [null, null, null, null, 'action', null, 'outcome'],
  );
  t.strictSame(
    json('found').steps.map(({ name, step, reward }) => [name, step, reward]),
    [[SHORT, 5, 0]],
  );

  const exported = answers.lines.stdout
    .trimEnd()
    .split('\n')
    .map((line) => JSON.parse(line));
  t.strictSame(
    exported.map(({ name, reward, steps }) => [
      name,
      reward,
      steps.filter(({ action }) => action.kind === 'shell').map(({ result }) => result.stdout),
    ]),
    results.map(({ name, status, steps }) => [
      `ic/${name}`,
      { passed: 1, failed: 0, done: null }[status],
      steps.map(({ stdout }) => stdout),
    ]),
  );

  await client.close();
  await node.down();
  // Following an ended rollout only shows it.
  QUESTIONS.text.push('--follow');
  const fromFile = await ask(['text', 'state', 'group', 'large', 'parted', 'found'], '--from', 'ic.sqlite');
  for (const [key, { code, stdout }] of Object.entries(fromFile)) {
    t.ok(
      code === answers[key].code && stdout === answers[key].stdout,
      `${key} is the same from the file, with no node`,
    );
  }
});
