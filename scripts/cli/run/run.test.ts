import { existsSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { gate, openGate, untilHeld } from '../../testing/gates.js';
import { readLines, writeLines } from '../../testing/task-files.js';
import { TestNode } from '../../testing/test-node.js';

const node = new TestNode(t);
const path = (file: string) => join(node.folder, file);
const RANDOM = 'cat /proc/sys/kernel/random/uuid';

function start(job: string, tasks: object[], ...flags: string[]) {
  writeLines(path(`${job}.jsonl`), tasks);
  return node.launchCli(['run', `${job}.jsonl`, '--out', `${job}.out`, ...flags]);
}

async function run(job: string, tasks: object[], ...flags: string[]) {
  const ran = await start(job, tasks, ...flags).ended;
  return { ...ran, text: readFileSync(path(`${job}.out`), 'utf8'), results: readLines(path(`${job}.out`)) };
}

t.test('bad input is refused before a node starts, and loses nothing', async (t) => {
  const text = '{"name":"a"}\n';
  writeFileSync(path('good.jsonl'), text);
  writeFileSync(path('bad.jsonl'), `${text}{"name":"b","stpes":[]}\n`);
  symlinkSync('good.jsonl', path('link'));
  const refusals: [string[], RegExp][] = [
    [['bad.jsonl', '--out', 'good.jsonl'], /line 2: unknown field "stpes". Did you mean "steps"\?\n$/],
    [['good.jsonl', '--out', 'link'], /it is the task file/],
    [['good.jsonl', '--out', 'no/such/out'], /its folder does not exist/],
    [['good.jsonl', '--out', '.'], /it is a folder/],
    [['missing.jsonl'], /Cannot read the task file missing.jsonl/],
  ];
  for (const [args, stderr] of refusals) t.match(await node.cli(['run', ...args]), { code: 2, stderr });
  t.match(await node.cli(['run', '-', '--check'], { input: text }), {
    code: 0,
    stdout: 'stdin is valid: 1 task.',
  });
  t.equal(readFileSync(path('good.jsonl'), 'utf8'), text);
  t.notOk(existsSync(node.home));
});

t.test('each kind of end has its status, and a replay gives the same lines', async (t) => {
  const tasks = [
    {
      name: 'passes',
      files: { '/b': { base64: '/wA=' } },
      steps: ['cd /tmp; X=1', 'echo $X > x; cat /b; false'],
      verify: 'grep 1 /tmp/x',
    },
    { name: 'fails', steps: ['X=1'], verify: 'test -n "$X"' },
    { name: 'unverified', env: { A: 'b' }, labels: { k: 'v' }, steps: ['echo $A', RANDOM] },
    {
      name: 'spies',
      steps: ['setsid sleep 4321 &', 'ls /check'],
      verifyFiles: { '/check': '' },
      verify: ['pgrep', '-x', 'sleep'],
    },
    { name: 'wrecks', steps: ['mkdir /check'], verifyFiles: { '/check': '' }, verify: 'true' },
    { name: 'no image', image: 'nope', verify: 'true' },
  ];
  const first = await run('kinds', tasks);
  t.match(first, {
    code: 1,
    stdout: /6 tasks, 1 passed, 3 failed, 1 done, 1 error/,
    stderr: /Started a node/,
  });
  t.match(first.results, [
    {
      name: 'passes',
      status: 'passed',
      steps: [{ ok: true }, { exitCode: 1, stdoutBase64: '/wA=' }],
      error: null,
    },
    { name: 'fails', status: 'failed', verify: { exitCode: 1 }, error: null },
    { name: 'unverified', status: 'done', steps: [{ command: 'echo $A', stdout: 'b\n' }], verify: null },
    { name: 'spies', status: 'failed', steps: [{ ok: true }, { ok: false }], verify: { exitCode: 1 } },
    { name: 'wrecks', status: 'failed', error: { code: 'file-error', blame: 'workload' } },
    { name: 'no image', status: 'error', error: { code: 'not-found', blame: 'caller' } },
  ]);
  const client = await node.connect();
  const before = await client.history('kinds/unverified');
  t.match(before.sandbox, {
    status: 'stopped',
    labels: { job: 'kinds', k: 'v' },
    annotations: { status: 'done' },
  });

  const again = await run('kinds', tasks, '--json');
  t.equal(again.text, first.text);
  t.match(JSON.parse(again.stdout), { job: 'kinds', tasks: 6, resumed: 5, restarted: 0 });
  t.strictSame((await client.history('kinds/unverified')).events, before.events, 'a replay records nothing');

  const changed = await run('kinds', [{ ...tasks[2], steps: ['echo other'] }]);
  t.match(changed.results, [{ status: 'error', error: { code: 'diverged' } }]);
  t.equal((await client.history('kinds/unverified')).sandbox.annotations.status, 'done');

  const fresh = await node.succeed(['run', '-', '--job', 'kinds', '--fresh'], {
    input: JSON.stringify(tasks[2]),
  });
  t.not(JSON.parse(fresh).steps[1].stdout, first.results[2].steps[1].stdout);
});

t.test('a step that times out is a result, and the rollout goes on', async (t) => {
  const steps = ['X=1', 'yes > /dev/null', 'echo $X'];
  const { results } = await run('endless', [{ name: 'a', steps }], '--cpu-timeout', '500ms');
  t.match(results, [{ status: 'done', steps: [{ ok: true }, { outcome: 'timed-out' }, { stdout: '1\n' }] }]);
});

t.test('a rollout that the platform lost is an error, and the next run restarts only it', async (t) => {
  const client = await node.connect();
  const tasks = [
    { name: 'unlucky', steps: [gate('a')], verify: 'true' },
    { name: 'lucky', steps: [RANDOM] },
  ];
  const first = run('lost', tasks);
  await untilHeld(client, 'lost/unlucky', 'a');
  await client.fault('lost/unlucky', 'lost');
  t.match(await first, {
    code: 1,
    results: [{ status: 'error', error: { blame: 'platform' } }, { status: 'done' }],
  });

  const second = run('lost', tasks);
  await untilHeld(client, 'lost/unlucky', 'a');
  await openGate(client, 'lost/unlucky', 'a');
  t.match(await second, { code: 0, stdout: /1 restarted/, results: [{ status: 'passed' }] });
  t.strictSame((await second).results[1], (await first).results[1]);
  t.match((await client.history('lost/unlucky')).sandbox, { attempt: 2, annotations: { status: 'passed' } });
});

t.test('an interrupted run leaves the earlier results, and its sandboxes', async (t) => {
  const client = await node.connect();
  writeFileSync(path('cut.out'), 'earlier');
  const { child, ended } = start('cut', [{ name: 'quick' }, { name: 'held', steps: [gate('a')] }]);
  await untilHeld(client, 'cut/held', 'a');
  child.kill('SIGINT');
  t.match(await ended, { code: 130, stderr: /resume job cut/ });
  t.equal(readFileSync(path('cut.out'), 'utf8'), 'earlier');
  t.strictSame(
    readdirSync(node.folder).filter((file) => file.startsWith('.')),
    [],
  );
  t.equal((await client.history('cut/held')).sandbox.status, 'running');
});
