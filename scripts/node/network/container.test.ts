import { NODE_ADDRESS, NODE_ADDRESS_V6, nodeNetworking, setName } from '../../testing/test-network.js';
import { existsSync, readFileSync, readdirSync, readlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { backendFolder } from '../../../backends/container/folders.js';
import { findTree } from '../../../backends/host/cgroup-tree.js';
import { ownHierarchies } from '../../../backends/host/hierarchies.js';
import { until } from '../../testing/test-node.js';
import { installThenLose, outlast } from './testing/rows.js';
import { MIRROR, OTHER, expectReach, hold, openScene, refusedOf } from './testing/scene.js';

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

await t.test('carries many bytes whole, and bounds connections and records', async (t) => {
  const box = await client.sandbox({ network: { allow: ['other.test'] }, secrets: { KEY: 'Hush-Hush' } });
  const script = `import os, select, socket, threading
data, link = os.urandom(20_000_000), socket.create_connection(("other.test", 8080))
head = b"POST /echo HTTP/1.0\\r\\nContent-Length: %d\\r\\n\\r\\n" % len(data)
threading.Thread(target=link.sendall, args=(head + data,)).start()
print(link.makefile("rb").read().endswith(data))
link.close()
udp = socket.socket(type=socket.SOCK_DGRAM)
udp.sendto(b"x", ("${OTHER.public}", 53))
udp.sendto(b"x", ("198.19.0.1", 53))
try: socket.gethostbyname(os.environ["KEY"] + ".tunnel.test")
except OSError: pass
address, links = socket.gethostbyname("other.test"), [socket.socket() for _ in range(520)]
for link in links: link.connect_ex((address, 8080))
select.select(links, [], [])`;
  t.match(await box.exec(['python3', '-c', script]), { ok: true, stdout: /^True\n/ });
  const refused = await refusedOf(client, box.name);
  t.has(refused, { [`udp ${OTHER.public}:53`]: 1, 'dns (not a query)': 1 });
  t.ok(refused['tcp other.test:8080 (too many connections)']);
  t.match(Object.keys(refused).join(), /dns [^,]*\.tunnel\.test/);
  t.notMatch(Object.keys(refused).join(), /hush/i);

  await box.stop();

  const prober = await client.sandbox({ network: { allow: [] } });
  await prober.exec([
    'bash',
    '-c',
    `for port in {1..200}; do : 2>/dev/null </dev/tcp/${OTHER.private}/$port; done`,
  ]);
  const { others, ...named } = await refusedOf(client, prober.name);
  t.strictSame([Object.values(named), others], [Array(64).fill(1), 136]);
  await prober.stop();
});

await t.test('bad rules are refused, and change nothing', async (t) => {
  const unknown = { code: 'invalid', message: /no service "pypi", only: rollbox, debian, model/ };
  await t.rejects(client.sandbox({ network: { allow: ['pypi'] } }), unknown);
  const box = await client.sandbox({ network: { allow: ['other.test'] } });
  await t.rejects(box.setNetwork({ allow: ['pypi'] }), unknown);
  await t.rejects(box.setNetwork({ allow: ['localhost:80'] }), { code: 'invalid', message: /--service/ });
  const [child] = await box.fork(1);
  await expectReach(t, child!, { 'other.test:8080': 'open' });
  await Promise.all([box.stop(), child!.stop()]);
});

await t.test('a task file, a command and a build take a network', async (t) => {
  const dial = 'bash -c ": </dev/tcp/other.test/8080"';
  const task = { name: 'task', network: { allow: ['other.test'] }, steps: [], verify: dial };
  writeFileSync(join(node.folder, 'tasks.jsonl'), JSON.stringify(task));
  writeFileSync(join(node.folder, 'Dockerfile'), `FROM base\nRUN --network=none ! ${dial}\nRUN ${dial}\n`);
  const ran = await Promise.all([
    node.cli(['run', 'tasks.jsonl', '--job', 'net', '--out', 'results.jsonl']),
    node.cli(['exec', '--network', 'debian,other.test:8080', '--', 'sh', '-c', dial]),
    node.cli(['image', 'build', '--no-cache', '--network', 'other.test']),
    node.cli(['up', '--service', 'pypi=https://mirror.test']),
  ]);
  t.match(ran, [{ code: 0 }, { code: 0 }, { code: 0 }, { code: 2, stderr: /is a URL/ }]);
  t.match(JSON.parse(readFileSync(join(node.folder, 'results.jsonl'), 'utf8')), { status: 'passed' });
});

await t.test('rules outlast the daemon, a pause and a fork', (t) => outlast(t, scene, 'container'));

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
  await until('all else is closed', () => held().length <= 3);
  t.strictSame(held(), ['socket:', 'socket:', 'socket:']);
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
