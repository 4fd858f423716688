import {
  NODE_ADDRESS,
  NODE_ADDRESS_V6,
  addQuietAddresses,
  nodeNetworking,
  setName,
} from '../../testing/test-network.js';
import { existsSync, readFileSync, readdirSync, readlinkSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { backendFolder } from '../../../backends/container/folders.js';
import { findTree } from '../../../backends/host/cgroup-tree.js';
import { ownHierarchies } from '../../../backends/host/hierarchies.js';
import { until } from '../../testing/test-node.js';
import { probeHost } from '../shortcuts/testing/probing.js';
import { installThenLose } from './testing/rows.js';
import { MIRROR, OTHER, expectReach, hold, openScene, refusedOf } from './testing/scene.js';

const quiet = addQuietAddresses();
const scene = await openScene(t, ['--service', 'model=127.0.0.1:8080', '--closed-ranges', `${MIRROR}/31`]);
const { client, node } = scene;
const before = nodeNetworking();
const relayCgroup = join((await findTree(backendFolder(node.home), ownHierarchies())).roots.pids, 'relay');
const relayPid = (): number => Number(readFileSync(join(relayCgroup, 'cgroup.procs'), 'utf8').split('\n')[0]);

await t.test('a sandbox without a network costs nothing, and can be given one', async (t) => {
  const box = await client.sandbox();
  await expectReach(t, box, { [`${OTHER.public}:8080`]: 'no-route' });
  t.notOk(existsSync(relayCgroup));
  await box.setNetwork({ allow: [OTHER.public] });
  await expectReach(t, box, { [`${OTHER.public}:8080`]: 'open' });
  t.equal(nodeNetworking(), before, "the node's own networking is as it was");
  await box.stop();
});

await t.test('installs from a mirror, and then loses it', (t) => installThenLose(t, scene, 'container'));

await t.test("'internet' is public addresses alone, and names lead to no others", async (t) => {
  setName('private.test', OTHER.private);
  setName('mapped.test', `::ffff:${OTHER.linkLocal}`);
  setName('node.test', NODE_ADDRESS, '127.0.0.1');
  setName('six.test', OTHER.publicV6);
  const box = await client.sandbox({ network: { allow: ['internet', '0.0.0.0/0:8080', 'private.test'] } });
  const closed = [
    OTHER.private,
    OTHER.linkLocal,
    `[${OTHER.privateV6}]`,
    NODE_ADDRESS,
    `[${NODE_ADDRESS_V6}]`,
    ...quiet,
    '198.19.0.1',
  ];
  await expectReach(t, box, {
    ...Object.fromEntries(closed.map((host) => [`${host}:8080`, 'refused'])),
    ...{ 'other.test:8081': 'open', 'six.test:8080': 'open', [`[${OTHER.publicV6}]:8080`]: 'open' },
    ...{ 'private.test:8080': 'unknown', 'mapped.test:8080': 'unknown', 'node.test:8080': 'unknown' },
    ...{ 'rollbox.internal:4222': 'unknown', '198.19.0.1:1': 'refused', 'other.test:9': 'reset' },
  });

  setName('moving.test', OTHER.public);
  const address = (await box.exec('getent ahostsv4 moving.test')).stdout.split(' ')[0];
  await expectReach(t, box, { [`${address}:8080`]: 'open' });
  setName('moving.test', OTHER.private);
  await expectReach(t, box, { [`${address}:8080`]: 'reset' });
  t.has(await refusedOf(client, box.name), { 'tcp moving.test:8080 (leads to a closed address)': 1 });

  await box.setNetwork({ allow: ['internet', `${OTHER.public}:8081`], deny: ['203.0.113.0/24'] });
  await expectReach(t, box, {
    [`${OTHER.public}:8080`]: 'refused',
    'other.test:8080': 'reset',
    'other.test:8081': 'open',
  });
  await box.stop();
});

await t.test('what is closed opens when it is named, unless the operator has closed it', async (t) => {
  setName('a.corp.test', OTHER.private);
  const allow = ['10.0.0.0/8:8080', OTHER.linkLocal, '[fd77::/64]:8000-8080', `${NODE_ADDRESS}:8081`];
  const box = await client.sandbox({
    network: { allow: [...allow, MIRROR, '*.corp.test', 'model', 'rollbox'] },
  });
  await expectReach(t, box, {
    ...{
      [`${OTHER.private}:8080`]: 'open',
      [`${OTHER.private}:8081`]: 'refused',
      [`${OTHER.linkLocal}:8081`]: 'open',
    },
    ...{
      [`[${OTHER.privateV6}]:8080`]: 'open',
      [`[${OTHER.privateV6}]:8081`]: 'refused',
      [`${MIRROR}:8080`]: 'refused',
    },
    ...{ [`${NODE_ADDRESS}:8081`]: 'open', [`${NODE_ADDRESS}:8080`]: 'refused', 'a.corp.test:8080': 'open' },
    ...{ 'model.rollbox.internal:8080': 'open', 'other.test:8080': 'unknown' },
  });
  await box.setNetwork({ allow: ['model', 'rollbox'] });
  await expectReach(t, box, { 'model.rollbox.internal:8081': 'refused' });
  t.match((await box.exec(['bash', '-c', 'head -c 4 < /dev/tcp/rollbox.internal/4222'])).stdout, 'INFO');
  await box.stop();
});

await t.test('probing finds only the allowed port, is on record, and harms no neighbour', (t) =>
  probeHost(t, scene),
);

await t.test('a stopped sandbox leaves nothing in the relay', async (t) => {
  const folder = `/proc/${relayPid()}/fd`;
  const held = (): string[] =>
    readdirSync(folder).flatMap((name) => {
      try {
        return readlinkSync(join(folder, name)).match(/^(net|socket):|\/net\/dev$/g) ?? [];
      } catch {
        return [];
      }
    });
  // Its stdout, its listener, and the daemon's connection.
  let last: string[] = [];
  await until('all else is closed', () => (last = held()).length <= 3);
  t.strictSame(last, ['socket:', 'socket:', 'socket:']);
});

await t.test(
  "the relay's death is the platform's fault, and harms no sandbox without a network",
  async (t) => {
    const [box, plain] = [
      await client.sandbox({ network: { allow: ['other.test'] } }),
      await client.sandbox(),
    ];
    const holder = await hold(box, 'other.test');
    process.kill(relayPid(), 'SIGKILL');
    await t.rejects(holder.wait(), { blame: 'platform', message: /network relay has ended/ });
    await plain.setNetwork({ allow: ['other.test'] });
    await expectReach(t, plain, { 'other.test:8080': 'open' });
    const pid = relayPid();
    await node.down();
    t.notOk(existsSync(relayCgroup), `"down" has ended process ${pid}`);
    t.equal(nodeNetworking(), before);
  },
);
