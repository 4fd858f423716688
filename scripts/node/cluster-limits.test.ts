// A cluster at its edges: a dead node, no free place, old trajectories, a full store.
import { existsSync } from 'node:fs';
import t from 'tap';
import { sandboxKey } from '../../actors/protocol/subjects.js';
import { sandboxFolder } from '../../backends/container/folders.js';
import { leftovers } from '../../backends/container/index.js';
import { PlatformError, type Sandbox } from '../../sdk/index.js';
import { LONG_GRACE, openGate, RAN_ONCE, startGated, TestCluster } from '../testing/test-cluster.js';
import { until } from '../testing/test-node.js';

t.test(
  'a node that is dead past the grace time loses its sandboxes, and removes them on return',
  async (t) => {
    const cluster = await TestCluster.start(t, ['dead', 'alive'], ['--sandboxes-max', '1']);
    const { client, nodes } = cluster;
    const boxes = await cluster.create('job', 2);
    const [doomed, spared] = ['dead', 'alive'].map((id) => boxes.find((box) => box.node === id));
    await doomed.exec('echo before');
    const [cutShort, undisturbed] = await Promise.all([doomed, spared].map(startGated));
    const copy = async () => (await leftovers(nodes.dead.home)).filter((line) => line.includes(doomed.id));

    // The watcher's grace time is the one that counts, and it is short only while the other node is really dead.
    await nodes.dead.killDaemon();
    await nodes.alive.up(['--grace', '2s']);
    const unknown = await cutShort.wait().catch((error) => error);
    t.type(unknown, PlatformError);
    t.has(unknown, { code: 'outcome-unknown', blame: 'platform', retryable: false });
    await t.rejects(doomed.exec('true'), { code: 'lost', blame: 'platform' });
    t.has(await client.history(doomed.name), {
      sandbox: { status: 'lost' },
      steps: [{ result: { stdout: 'before\n' } }, { result: null, error: { code: 'outcome-unknown' } }],
    });
    t.ok(existsSync(sandboxFolder(nodes.dead.home, doomed.id)), 'its copy is still there');

    await nodes.alive.up(LONG_GRACE);
    await nodes.dead.up();
    await until('the copy is removed', async () => (await copy()).length === 0);
    const again = await client.sandbox({ name: doomed.name, ifExists: 'restart' });
    t.same([again.node, again.attempt], ['dead', 2], 'the node takes sandboxes again');
    t.equal((await again.exec('test -e /runs')).exitCode, 1);
    t.equal(await openGate(undisturbed), RAN_ONCE);
  },
);

t.test('a burst past capacity waits in the queue, and past the queue is overloaded', async (t) => {
  // Each node has a queue of its own, so only a single node's numbers are certain.
  const limits = ['--sandboxes-max', '2', '--queue-max', '3'];
  const cluster = await TestCluster.start(t, ['n1'], [...limits, '--queue-wait', '1h']);
  const { client, nodes } = cluster;
  const running: Sandbox[] = [];
  const refusals: unknown[] = [];
  for (let index = 0; index < 9; index++) {
    client.sandbox({ name: `burst/${index}` }).then(
      (box) => running.push(box),
      (error) => refusals.push(error),
    );
  }
  await until('all but the queue have their answer', () => running.length + refusals.length >= 6);
  t.equal(running.length, 2);
  t.has(refusals, Array(4).fill({ code: 'overloaded', blame: 'platform', retryable: true }));

  await running[0].stop();
  await until('a freed place is taken', () => running.length === 3);
  await cluster.add('n2', [...limits, '--queue-wait', '200ms']);
  await until('a new node takes the rest', () => running.length === 5);
  t.same(
    running.map((box) => box.node),
    ['n1', 'n1', 'n1', 'n2', 'n2'],
  );
  t.equal(refusals.length, 4);

  await nodes.n1.up(['--queue-wait', '200ms']);
  await t.rejects(client.sandbox({ name: 'late' }), { code: 'overloaded', message: /no node had room/ });
});

t.test('retention purges a finished trajectory with its blobs, and leaves a live one', async (t) => {
  const cluster = await TestCluster.start(t, ['n1', 'n2']);
  const { client, nodes } = cluster;
  const { journal, blobs } = await cluster.store();
  const withBlob = async (name: string) => {
    const box = await client.sandbox({ name });
    const { stdout } = await box.exec('seq 50000');
    const { result } = (await client.history(name)).events.find(({ type }) => type === 'step-finished');
    const key = sandboxKey('default', name, journal.shardCount);
    const chunk = { key, sandboxId: box.id, blob: result.stdout.blob, index: 0 };
    const stored = async () => [Boolean(await journal.last(key)), Boolean(await blobs.get(chunk))];
    return { box, stdout, stored };
  };
  const live = await withBlob('live');
  const finished = await withBlob('finished');
  await finished.box.stop();
  t.same(await finished.stored(), [true, true]);

  for (const node of Object.values(nodes)) await node.up(['--retention', '1ms', '--sweep', '100ms']);
  await until('it is purged', async () => !(await finished.stored())[0]);
  t.same(await finished.stored(), [false, false]);
  await t.rejects(client.history('finished'), { code: 'not-found' });
  await until(
    'it is not listed',
    async () => (await client.list()).map(({ name }) => name).join() === 'live',
  );

  t.same(await live.stored(), [true, true], 'the live one is older, and stays');
  t.equal((await client.history('live')).steps[0].result.stdout, live.stdout);
  t.equal((await live.box.exec('echo alive')).stdout, 'alive\n');
});

t.test('a full store refuses new sandboxes, and lets a running one finish and stop', async (t) => {
  const cluster = await TestCluster.start(t, ['n1'], ['--store-size', '4MiB', '--shards', '1']);
  const { client, nodes } = cluster;
  const { journal } = await cluster.store();
  const [box, filler] = await cluster.create('job', 2);
  const gated = await startGated(box);
  while ((await journal.used()) < 0.82) await filler.exec('seq 10000');
  await until('the node has measured it', async () => (await client.status()).storeUsed >= 0.82);

  await t.rejects(client.sandbox({ name: 'new' }), {
    code: 'store-full',
    blame: 'platform',
    retryable: true,
  });
  t.match(await nodes.n1.cli(['exec', 'other', '--', 'true']), { code: 125, stderr: /8\d% full.*Delete/ });
  t.equal(await openGate(gated), RAN_ONCE);
  t.equal((await box.stop()).status, 'stopped');

  await client.delete(filler.name);
  await until('there is room again', async () => (await client.status()).storeUsed < 0.8);
  t.equal((await (await client.sandbox({ name: 'new' })).exec('echo ok')).stdout, 'ok\n');
});
