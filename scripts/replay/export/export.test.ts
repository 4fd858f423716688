// Search and exports, on a real node.
import { chmodSync, existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { homePaths } from '../../node/home-files.js';
import { processMark } from '../../node/lock.js';
import { TestNode, until } from '../../testing/test-node.js';
import { clusterSource } from '../cluster-source.js';
import { fileSource } from '../file-source.js';

const SECRET = 'sk-0123456789-secret';
const node = await TestNode.start(t, { env: { API_KEY: SECRET } });
const client = await node.connect();
const paths = homePaths(node.home);
const labels = { job: 'run7' };
const NO_NODE = { env: { ROLLBOX_HOME: join(node.folder, 'no-home') } };
const searchPids = () =>
  [...readFileSync(paths.log, 'utf8').matchAll(/"searchPid":(\d+)/g)].map(([, pid]) => Number(pid));

await (await client.sandbox({ name: 'cheat', labels })).exec('echo the first attempt');
const cheat = await client.sandbox({
  name: 'cheat',
  labels,
  ifExists: 'restart',
  secrets: { API_KEY: SECRET },
});
await cheat.remember('turn-1', () => ({ text: 'Let me look at the tests.' }));
await cheat.files.write('/task/tests/test_foo.py', 'assert answer == 42\n');
await cheat.exec('cat /task/tests/test_foo.py');
await cheat.exec(`echo $API_KEY ${SECRET}; printf '\\033]0;pwned\\007'; exit 3`);
await cheat.exec('seq 120000; echo the very end');
await cheat.files.write('/task/key', Buffer.concat([Buffer.alloc(100_000, 0xff), Buffer.from(SECRET)]));
await cheat.stop();
await client.call({ language: 'bash', code: `echo ${SECRET}`, key: 'grade', parent: 'cheat' });
await client.annotate('cheat', { reward: 1, judge: { note: 'suspicious' } });
const unlucky = await client.sandbox({ name: 'unlucky', labels });
await unlucky.spawn('sleep 1000');
await client.fault('unlucky', 'lost');
await (await client.sandbox({ name: 'other' })).stop();

await t.test('a node that nobody has searched has no index, and no process for one', async (t) => {
  t.strictSame([existsSync(paths.archive), searchPids()], [false, []]);
});

await t.test('search shows each step with what was found', async (t) => {
  t.equal(
    await node.succeed(['search', 'tests']),
    `cheat  attempt 2  reward 1
  1  remember  done  turn-1
     | Let me look at the tests.
  2  write     done  /task/tests/test_foo.py
  3  exec      ok    cat /task/tests/test_foo.py
`,
  );
  const hostile = await node.succeed([
    'search',
    'pwned',
    '--in',
    'output',
    '--outcome',
    'failed',
    '-l',
    'job=run7',
  ]);
  t.match(hostile, 'exit 3');
  t.notOk(hostile.includes('\x1b'));
  t.match(JSON.parse(await node.succeed(['search', '--blame', 'platform', '--json'])), {
    steps: [{ name: 'unlucky', step: 1, title: 'sleep 1000' }],
    more: false,
  });
  t.match(await client.search({ text: 'very end', in: 'output' }), { rows: [{ step: 5 }], next: null });
  t.strictSame((await (await node.connect({ project: 'theirs' })).search({ text: 'tests' })).rows, []);
  await t.rejects(client.search({ text: '' }), { code: 'invalid' });
});

await t.test('JSON Lines hold the steps and the annotations', async (t) => {
  const text = await node.succeed(['export', '--label', 'job=run7']);
  const [first, second, ...rest] = text
    .trimEnd()
    .split('\n')
    .map((line) => JSON.parse(line));
  t.match(first, {
    format: 1,
    name: 'cheat',
    attempt: 2,
    reward: 1,
    annotations: { judge: { note: 'suspicious' } },
    calls: [{ key: 'grade', ok: true, results: [{ stdout: `${'*'.repeat(20)}\n` }] }],
  });
  t.match(first.steps, [
    { id: 'turn-1', value: { text: 'Let me look at the tests.' } },
    { action: { kind: 'write', data: 'assert answer == 42\n' } },
    { result: { ok: true, stdout: 'assert answer == 42\n', stderr: '' } },
    { result: { ok: false, exitCode: 3 } },
  ]);
  t.equal(first.steps[4].result.stdout, (await client.history('cheat')).steps[4].result.stdout);
  t.equal(
    Buffer.from(first.steps[5].action.data.base64, 'base64').toString('latin1', 99_999),
    `ÿ${'*'.repeat(20)}`,
  );
  t.match(second, { blame: 'platform', steps: [{ result: null, error: { code: 'outcome-unknown' } }] });
  t.strictSame([rest, text.includes(SECRET)], [[], false]);
});

await t.test('an SQLite export answers as the cluster does, with no node', async (t) => {
  const folder = join(node.folder, 'read only');
  const path = join(folder, 'all.sqlite');
  mkdirSync(folder);
  await node.succeed(['export', '--all', '--out', path]);
  chmodSync(folder, 0o555);
  const stored = readFileSync(path);
  t.strictSame([stored.includes(SECRET), stored.includes(node.file.token)], [false, false]);

  const [file, cluster] = [await fileSource(path), clusterSource(client)];
  t.teardown(() => file.close());
  const answers = async (source) => [
    await source.rollouts({}),
    await source.jobs({}),
    await source.search({ text: 'very end', in: 'output' }),
    (await source.trajectory('cheat', { attempt: 1 })).events,
  ];
  t.strictSame(await answers(file), await answers(cluster));
  const { events, cursor } = await file.trajectory('cheat');
  t.strictSame(
    events.filter((event) => event.token),
    [],
  );
  t.strictSame((await file.trajectory('cheat', { after: cursor })).events, []);
  const [listed, lines, expected] = await Promise.all([
    node.succeed(['ls', '--from', path, '--json'], NO_NODE),
    node.succeed(['export', 'cheat', '--from', path], NO_NODE),
    node.succeed(['export', 'cheat']),
  ]);
  t.strictSame(JSON.parse(listed), JSON.parse(JSON.stringify(await client.list())));
  t.ok(lines === expected, 'blobs and calls included');
  t.strictSame(readdirSync(folder), ['all.sqlite']);
});

await t.test('an export that fails leaves the folder as it was', async (t) => {
  const folder = join(node.folder, 'kept');
  const path = join(folder, 'run.db');
  mkdirSync(folder);
  writeFileSync(path, 'earlier');
  const refusals = await Promise.all([
    node.cli(['export', 'cheat', '-o', path]),
    node.cli(['export', 'cheat', 'nobody', '-o', path, '--force']),
    node.cli(['export', '-l', 'job=typo', '-o', join(folder, 'run.jsonl')]),
  ]);
  t.match(
    refusals,
    [/--force/, /no sandbox "nobody"/, /No rollout matches/].map((stderr) => ({ code: 2, stderr })),
  );
  t.strictSame([readdirSync(folder), readFileSync(path, 'utf8')], [['run.db'], 'earlier']);
});

await t.test('a cursor gives only what is new', async (t) => {
  const { cursor } = await client.trajectory('other');
  t.match(await client.trajectory('other', { after: cursor }), { events: { length: 0 }, cursor });
  await client.annotate('other', { reward: 0 });
  t.strictSame(
    (await client.trajectory('other', { after: cursor })).events.map(({ type }) => type),
    ['annotated'],
  );
});

await t.test('the search process is replaced if it dies, and ends with its daemon', async (t) => {
  process.kill(await until('the log has its id', () => searchPids()[0]), 'SIGKILL');
  await client.delete('cheat');
  t.strictSame((await client.search({ text: 'tests' })).rows, []);
  const pid = await until('the log has the next id', () => searchPids()[1]);
  const mark = processMark(pid);
  t.ok(mark);
  await node.down();
  await until('it is gone', () => processMark(pid) !== mark);
});
