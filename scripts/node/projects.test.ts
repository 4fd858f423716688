// Projects and quotas on two real nodes, through the SDK and the command line.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { TestCluster } from '../testing/test-cluster.js';
import { until } from '../testing/test-node.js';

const cluster = await TestCluster.start(t, ['n1', 'n2'], ['--sandboxes-max', '2']);
const { client, nodes } = cluster;
const json = async (...args: string[]) => JSON.parse(await nodes.n1.succeed(['project', ...args, '--json']));
await cluster.untilNodes(
  'both nodes serve',
  (all) => all.filter(({ state }) => state === 'serving').length === 2,
);

await t.test('racing creations get exactly the quota, which outlives a daemon and comes back', async (t) => {
  t.has(await json('create', 'vision', '--sandboxes', '3', '--memory', '4GiB'), {
    id: 'vision',
    quota: { sandboxes: 3, cpus: null, memoryMb: 4096 },
  });
  const team = await nodes.n1.connect({ project: 'vision' });
  const raced = await Promise.allSettled(
    Array.from({ length: 8 }, (_, at) => team.sandbox({ name: `s${at}` })),
  );
  const boxes = raced.flatMap((one) => (one.status === 'fulfilled' ? one.value : []));
  t.equal(boxes.length, 3);
  t.equal(new Set(boxes.map(({ node }) => node)).size, 2);
  for (const one of raced.filter((one) => one.status === 'rejected'))
    t.has(one.reason, { code: 'quota', blame: 'caller', retryable: true, details: { limit: 3, used: 3 } });
  t.match(await nodes.n2.succeed(['project', 'ls']), /\n {2}vision +vision +3\/3 +3 +3\.0G\/4\.0G /);

  await nodes.n2.killDaemon();
  await nodes.n2.up();
  await t.rejects(team.sandbox(), { code: 'quota' });
  await boxes.find(({ node }) => node === 'n2').stop();
  await until('its place is back', async () => (await team.projects.get()).available.sandboxes === 1);
  const last = await team.sandbox();

  t.same(await json('rm', 'vision'), { id: 'vision', deleted: true });
  await t.rejects(last.exec('true'), { code: 'stopped', message: /deletion or expiry of its project/ });
  t.same(await team.list({ statuses: ['running'] }), []);
  t.same(await client.projects.list(), []);
});

await t.test('rollbox run waits for quota, and reports what can never fit as an error', async (t) => {
  await client.projects.create('small', { quota: { sandboxes: 5, cpus: 2 } });
  t.has(await json('update', 'small', '--sandboxes', '1', '--cpus', 'none', '--memory', '1GiB'), {
    quota: { sandboxes: 1, cpus: null, memoryMb: 1024 },
  });
  const tasks = [{ name: 'a' }, { name: 'b' }, { name: 'c' }, { name: 'huge', memoryMb: 2048 }];
  const path = join(nodes.n1.folder, 'tasks.jsonl');
  writeFileSync(path, tasks.map((task) => JSON.stringify({ ...task, verify: 'true' })).join('\n'));
  const { stdout, stderr } = await nodes.n1.cli(['run', path, '-c', '4'], {
    env: { ROLLBOX_PROJECT: 'small' },
  });
  const results = stdout
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line));
  t.same(
    results.map(({ status }) => status),
    ['passed', 'passed', 'passed', 'error'],
    stderr,
  );
  t.match(results[3].error, { code: 'quota', blame: 'caller', retryable: false, message: /2048.*1024/ });
  t.match(stderr, /waiting for quota/);
});
