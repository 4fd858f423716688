// Two nodes, each with its own FUSE mount of one S3 bucket.
import { randomBytes } from 'node:crypto';
import { mkdtemp, readdir, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import t from 'tap';
import { hasCode } from '../../actors/protocol/errors.js';
import { ownStore } from '../../backends/container/testing/own-store.js';
import { importImage } from '../../backends/images/import/index.js';
import { mountRclone } from '../../backends/images/testing/rclone-mount.js';
import { RemoteStore } from '../../backends/images/testing/remote-store.js';
import { busyboxEntries, tarOf } from '../../backends/images/testing/tiny-image.js';
import { TestCluster } from '../testing/test-cluster.js';
import { until } from '../testing/test-node.js';

const COLD_BYTES = 2 ** 20;

const seed = await ownStore(t);
const folder = await mkdtemp(join(tmpdir(), 'rollbox-remote-'));
const archive = join(folder, 'tiny.tar');
await writeFile(archive, tarOf([...busyboxEntries(), { path: 'cold', data: randomBytes(COLD_BYTES) }]));
await importImage({ store: seed, source: archive, name: 'tiny' });
await writeFile(archive, tarOf(busyboxEntries()));
await importImage({ store: seed, source: archive, name: 'local' });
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
  for (const id of Object.keys(nodes)) {
    // Whichever node answers may not yet have heard of the other.
    await until(`${id} is known`, () =>
      client.drain(id, { undo: id === node }).then(
        () => true,
        (error: unknown) => {
          if (!hasCode(error, 'not-found')) throw error;
        },
      ),
    );
  }
  await cluster.untilNodes(`only ${node} serves`, (known) =>
    known.every((info) => (info.state === 'serving') === (info.node === node)),
  );
}

let image: string;

await t.test("one node's snapshot starts a sandbox on the other", async (t) => {
  await onlyOn('near');
  const source = await client.sandbox({ name: 'source', image: 'tiny' });
  await source.exec('echo made > /note; rm /bin/sort');
  image = await source.snapshot();
  await onlyOn('far');

  const copy = await client.sandbox({ name: 'copy', image });
  t.same([source.node, copy.node], ['near', 'far']);
  t.equal((await copy.exec('cat /note; test -e /bin/sort || echo gone')).stdout, 'made\ngone\n');
  for (const name of await readdir(join(folder, 'direct/layers'))) t.match(name, /^[0-9a-f]{64}\.erofs$/);
});

await t.test('a node whose store hangs still answers', async (t) => {
  // If failures elsewhere on the machine fill the kernel's log, every step on a shared layer waits for a probe of it.
  await client.images.prefetch(['local'], { nodes: ['far'] });
  const other = await client.sandbox({ name: 'other', image: 'local' });
  const [reader, doomed] = await Promise.all(
    ['reader', 'doomed'].map((name) => client.sandbox({ name, image })),
  );
  remote.line.set('hung');
  const reading = reader.exec('cat /cold | wc -c');
  const ending = t.rejects(doomed.exec('cat /cold | wc -c'), { code: 'stopped' });
  await until('a read waits', () => remote.line.held > 0);
  t.equal((await other.exec('echo alive')).stdout, 'alive\n');
  t.has(JSON.parse(await nodes.far.succeed(['status', '--json'])), { node: 'far', error: null });
  await other.stop();
  await doomed.stop();
  await ending;
  remote.line.set('up');
  t.equal((await reading).stdout, `${COLD_BYTES}\n`);
});

await t.test('a prefetched image is read from the disk of the node', async (t) => {
  const report = JSON.parse(await nodes.far.succeed(['image', 'prefetch', image, '--node', 'far', '--json']));
  t.has(report, [{ node: 'far' }]);
  t.ok(report[0].readBytes > COLD_BYTES);
  const box = await client.sandbox({ name: 'warm', image });
  remote.line.set('failing');
  t.equal((await box.exec('cat /cold | wc -c')).stdout, `${COLD_BYTES}\n`);
});
