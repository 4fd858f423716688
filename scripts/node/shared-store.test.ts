// Two nodes, each with its own FUSE mount of one S3 bucket.
import { mkdtemp, readdir, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import t from 'tap';
import { ownStore } from '../../backends/container/testing/own-store.js';
import { mountRclone } from '../../backends/images/testing/rclone-mount.js';
import { RemoteStore } from '../../backends/images/testing/remote-store.js';
import { TestCluster } from '../testing/test-cluster.js';
import { until } from '../testing/test-node.js';

const seed = await ownStore(t);
const folder = await mkdtemp(join(tmpdir(), 'rollbox-remote-'));
const remote = await RemoteStore.start(folder, { seed });
const direct = await mountRclone(join(folder, 'direct'), remote.server.port);
t.teardown(async () => {
  await direct.stop();
  await remote.stop();
  await rm(folder, { recursive: true });
});

// Only "far" reads over the line that can hang.
const cluster = await TestCluster.start(t, ['far'], ['--layer-store', remote.store]);
await cluster.add('near', ['--layer-store', join(folder, 'direct')]);
const { client, nodes } = cluster;
t.afterEach(() => remote.line.set('up'));

async function onlyOn(node: string): Promise<void> {
  await cluster.untilNodes('both are known', (known) => known.length === 2);
  for (const id of Object.keys(nodes)) await client.drain(id, { undo: id === node });
  await cluster.untilNodes(`only ${node} serves`, (known) =>
    known.every((info) => (info.state === 'serving') === (info.node === node)),
  );
}

await onlyOn('near');
const source = await client.sandbox({ name: 'source' });
await source.exec('echo made > /note; rm /usr/bin/tac; head -c 4M /dev/urandom > /cold');
const image = await source.snapshot();
await onlyOn('far');

await t.test("one node's snapshot starts a sandbox on the other", async (t) => {
  const copy = await client.sandbox({ name: 'copy', image });
  t.same([source.node, copy.node], ['near', 'far']);
  t.equal((await copy.exec('cat /note; test -e /usr/bin/tac || echo gone')).stdout, 'made\ngone\n');
  for (const name of await readdir(join(folder, 'direct/layers'))) t.match(name, /^[0-9a-f]{64}\.erofs$/);
});

await t.test('a node whose store hangs still answers', async (t) => {
  const [reader, other, doomed] = await Promise.all(
    ['reader', 'other', 'doomed'].map((name) => client.sandbox({ name, image })),
  );
  const script = 'cat /note | wc -c';
  await other.exec(script);
  remote.line.set('hung');
  const reading = reader.exec('cat /cold | wc -c');
  const ending = t.rejects(doomed.exec('cat /cold | wc -c'), { code: 'stopped' });
  await until('a read waits', () => remote.line.held > 0);
  t.equal((await other.exec(script)).stdout, '5\n');
  t.has(JSON.parse(await nodes.far.succeed(['status', '--json'])), { node: 'far', error: null });
  await other.stop();
  await doomed.stop();
  await ending;
  remote.line.set('up');
  t.equal((await reading).stdout, `${4 * 2 ** 20}\n`);
});

await t.test('a prefetched image is read from the disk of the node', async (t) => {
  const report = JSON.parse(await nodes.far.succeed(['image', 'prefetch', image, '--node', 'far', '--json']));
  t.has(report, [{ node: 'far' }]);
  t.ok(report[0].readBytes > 4 * 2 ** 20);
  const box = await client.sandbox({ name: 'warm', image });
  remote.line.set('failing');
  t.equal(
    (await box.exec("python3 -c \"print(len(open('/cold', 'rb').read()))\"")).stdout,
    `${4 * 2 ** 20}\n`,
  );
});
