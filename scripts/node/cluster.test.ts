// Three nodes, as an operator meets them. Each test leaves the cluster empty for the next.
import { existsSync } from 'node:fs';
import t from 'tap';
import { leftovers } from '../../backends/container/index.js';
import { PlatformError, type Sandbox } from '../../sdk/index.js';
import { openGate, RAN_ONCE, startGated, TestCluster } from '../testing/test-cluster.js';
import { until } from '../testing/test-node.js';
import { homePaths } from './home-files.js';

const IDS = ['n1', 'n2', 'n3'];
const PLACES = 8;

const cluster = await TestCluster.start(t, IDS, ['--sandboxes-max', `${PLACES}`]);
const { client, nodes } = cluster;
const json = async (...args: string[]) => JSON.parse(await nodes.n1.succeed([...args, '--json']));
const nodesOf = (boxes: Sandbox[]) => [...new Set(boxes.map((box) => box.node))].sort();
const statusOf = async (box: Sandbox) => (await client.attach(box.name)).status;
/** Takes every place, so that each node has sandboxes whatever placement prefers. */
const fill = (job: string) => cluster.create(job, IDS.length * PLACES);

t.afterEach(async () => {
  for (const { name } of await client.list({ statuses: ['creating', 'running'] })) await client.stop(name);
});

t.test('status shows every node', async (t) => {
  const status = await until('a node has heard the others', async () => {
    const seen = await json('status');
    return seen.nodes.filter(({ state }) => state === 'serving').length === IDS.length && seen;
  });
  t.has(status, { node: 'n1', nodes: IDS.map((node) => ({ node, sandboxes: 0, sandboxesMax: PLACES })) });
  await until('the table has them too', async () =>
    /n1 +serving +0\/8.*\nn2 +serving.*\nn3 +serving/.test(await nodes.n2.succeed(['status'])),
  );
});

t.test('creations spread, and stop by label reaches every node', async (t) => {
  const spared = await cluster.create('spared', PLACES);
  t.ok(nodesOf(spared).length > 1, 'what would fit on one node goes to several');
  for (const box of spared.splice(1)) await box.stop();
  const doomed = await cluster.create('doomed', IDS.length * PLACES - 1);
  t.same(nodesOf(doomed), IDS);

  await json('stop', '--label', 'job=doomed');
  t.same(new Set(await Promise.all(doomed.map(statusOf))), new Set(['stopped']));
  t.equal((await spared[0].exec('echo alive')).stdout, 'alive\n');
});

t.test('drain waits for a node to empty, --evict empties it, and --undo reopens it', async (t) => {
  const boxes = await fill('before');
  const on = (node: string) => boxes.filter((box) => box.node === node);
  const late = await nodes.n1.cli(['drain', 'n2', '--timeout', '1ms', '--json']);
  t.has({ ...JSON.parse(late.stdout), code: late.code }, { code: 1, draining: true, sandboxes: PLACES });
  t.equal((await on('n2')[0].exec('echo alive')).stdout, 'alive\n', 'a draining node serves what it has');

  const draining = nodes.n1.launchCli(['drain', 'n2']);
  await until('it waits', () => draining.printed.stderr.includes('waiting for 8 sandboxes'));
  await Promise.all([...on('n1'), ...on('n2')].map((box) => box.stop()));
  t.match(await draining.ended, { code: 0, stdout: /n2 is empty/ });

  t.has(await json('drain', 'n3', '--evict'), { sandboxes: 0 });
  await t.rejects(on('n3')[0].exec('true'), { code: 'evicted', blame: 'platform' });
  for (const id of ['n2', 'n3']) t.notMatch((await leftovers(nodes[id].home)).join('\n'), /^folder/m);
  t.same(nodesOf(await cluster.create('during', PLACES)), ['n1']);

  for (const id of ['n2', 'n3']) t.has(await json('drain', id, '--undo'), { draining: false });
  t.same(nodesOf(await cluster.create('after', 2 * PLACES)), ['n2', 'n3']);
  t.match(await nodes.n1.cli(['drain', 'n9']), { code: 2, stderr: /No node is named "n9"/ });
});

t.test("one node's index finds the steps of all, and another takes over when it is gone", async (t) => {
  const all = await fill('searched');
  const boxes = IDS.map((id) => all.find((box) => box.node === id));
  for (const box of boxes) await box.exec(`echo needle on ${box.node}`);
  const names = boxes.map(({ name }) => name).sort();
  const found = async () => (await client.search({ text: 'needle on' })).rows.map(({ name }) => name).sort();
  const indexed = () => IDS.filter((id) => existsSync(homePaths(nodes[id].home).archive));
  t.same(await found(), names);
  const [indexer] = indexed();
  await nodes[indexer].killDaemon();
  t.same(await found(), names);
  t.ok(indexed().length > 1);
  await nodes[indexer].up();
});

t.test('restarting the daemons one by one kills no sandbox and no command', async (t) => {
  const all = await fill('upgrade');
  const boxes = IDS.map((id) => all.find((box) => box.node === id));
  for (const box of boxes) await box.shell('KEPT=yes');
  const gated = await Promise.all(boxes.map(startGated));
  for (const id of IDS) {
    const { pid } = nodes[id].file;
    await nodes[id].up(['--restart']);
    t.not(nodes[id].file.pid, pid);
    for (const box of boxes) t.equal((await box.shell('echo $KEPT')).stdout, 'yes\n');
  }
  for (const command of gated) t.equal(await openGate(command), RAN_ONCE);
  t.same(new Set(await Promise.all(all.map(statusOf))), new Set(['running']));
});

const ENDINGS = [
  { kind: 'lost', inFlight: 'outcome-unknown', blame: 'platform' },
  { kind: 'evicted', inFlight: 'evicted', blame: 'platform' },
  { kind: 'expired', inFlight: 'expired', blame: 'caller' },
];
for (const { kind, inFlight, blame } of ENDINGS) {
  t.test(`fault ${kind} ends a sandbox as the real thing would`, async (t) => {
    const box = await client.sandbox({ name: kind });
    const gated = await startGated(box);
    t.has(await json('fault', kind, box.name), { status: kind, error: { code: kind, blame } });
    await t.rejects(gated.wait(), { code: inFlight, blame });
    const refusal = await box.exec('true').catch((error) => error);
    t.has(refusal, { code: kind, blame });
    t.equal(refusal instanceof PlatformError, blame === 'platform');
    t.equal((await client.sandbox({ name: kind, ifExists: 'restart' })).attempt, 2);
  });
}

t.test('fault superseded fences the worker and keeps the sandbox', async (t) => {
  const box = await client.sandbox({ name: 'superseded' });
  await box.exec('echo ran >> /runs');
  t.has(await json('fault', 'superseded', box.name), { status: 'running' });
  await t.rejects(box.exec('cat /runs'), { code: 'superseded', blame: 'caller' });
  const next = await client.sandbox({ name: box.name });
  t.has(await next.exec('echo ran >> /runs'), { replayed: true });
  t.equal((await next.exec('cat /runs')).stdout, 'ran\n');
  t.match(await nodes.n1.cli(['fault', 'lost', 'nobody']), { code: 2, stderr: /no sandbox "nobody"/ });
});
