// A node that reads its layers through a second, caching mount of the store.
import { mkdtemp, readFile, readdir, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import t from 'tap';
import { ownStore } from '../../backends/container/testing/own-store.js';
import { CHECKOUT } from '../../backends/container/testing/test-backend.js';
import { CACHE_FLAGS, mountRclone } from '../../backends/images/testing/rclone-mount.js';
import { RemoteStore } from '../../backends/images/testing/remote-store.js';
import { startThrottle } from '../../backends/images/testing/throttle.js';
import { TestCluster } from '../testing/test-cluster.js';

const seed = await ownStore(t);
const folder = await mkdtemp(join(tmpdir(), 'rollbox-remote-'));
const remote = await RemoteStore.start(folder, { seed });
const line = await startThrottle({ port: remote.server.port });
const layerCache = join(folder, 'cached');
// It lists the layers once, so it never sees a later one.
const mount = await mountRclone(layerCache, line.port, [...CACHE_FLAGS, '--dir-cache-time=1h']);
t.teardown(async () => {
  await mount.stop();
  await Promise.all([line.stop(), remote.stop()]);
  await rm(folder, { recursive: true });
});

const flags = ['--layer-store', remote.store, '--layer-cache', layerCache];
const { client } = await TestCluster.start(t, ['only'], flags);
const box = await client.sandbox();

await t.test('the manual gives the flags that are tested', async (t) => {
  const manual = await readFile(join(CHECKOUT, 'docs/store.md'), 'utf8');
  for (const flag of CACHE_FLAGS) t.match(manual, flag);
});

await t.test('a layer that the cache does not list is read from the store', async (t) => {
  await box.exec('echo made > /note');
  const [child] = await box.fork(1);
  t.equal((await child.exec('cat /note')).stdout, 'made\n');
  t.equal((await readdir(join(layerCache, 'layers'))).length, 1);
  t.equal((await readdir(join(remote.store, 'layers'))).length, 2);
});

await t.test("a read that the cache cannot fetch is the platform's fault", async (t) => {
  line.set('failing');
  await t.rejects(box.exec('cat /usr/bin/git /usr/bin/perl /usr/bin/python3 | wc -c'), {
    code: 'layer-unreadable',
    blame: 'platform',
  });
});
