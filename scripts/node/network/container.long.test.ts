import { addQuietAddresses } from '../../testing/test-network.js';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { until } from '../../testing/test-node.js';
import { outlast } from './testing/rows.js';
import { OTHER, expectReach, openScene, refusedOf } from './testing/scene.js';

const scene = await openScene(t, ['--service', 'model=127.0.0.1:8080']);
const { client, node } = scene;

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

await t.test('an address that the node gains is closed, also while the daemon is away', async (t) => {
  const box = await client.sandbox({ network: { allow: ['internet'] } });
  // It tells the test host, by holding a connection there, once the node's new address is refused.
  await box.spawn(`until (: </dev/tcp/192.0.2.200/8080) 2>&1 | grep -q refused; do sleep 0.2; done
    exec 3<>/dev/tcp/${OTHER.public}/8080; printf 'GET /hold HTTP/1.0\\r\\n\\r\\n' >&3; cat <&3`);
  await until('earlier connections are gone', async () => (await scene.held(OTHER.public)) === 0);
  await node.killDaemon();
  addQuietAddresses();
  await until('it is refused', async () => (await scene.held(OTHER.public)) === 1);
  await node.up();
  await expectReach(t, box, { '192.0.2.1:8080': 'refused' });
  await box.stop();
});

await t.test(
  "a node that has no port left to dial from fails a modest sandbox as the platform's fault",
  async (t) => {
    const open = () => client.sandbox({ network: { allow: [OTHER.public] } });
    const [greedy, modest] = [await open(), await open()];
    // These are the settings of the test's own namespace.
    const file = '/proc/sys/net/ipv4/ip_local_port_range';
    const before = readFileSync(file);
    writeFileSync(file, '20000 20099');
    t.teardown(() => writeFileSync(file, before));
    const hog = await greedy.spawn([
      'python3',
      '-u',
      '-c',
      `import select, socket, time
links = [socket.socket() for _ in range(120)]
for link in links:
    if link.connect_ex(("${OTHER.public}", 8081)) == 0:
        try: link.send(b"GET /hold HTTP/1.0\\r\\n\\r\\n"), link.recv(1)
        except OSError: print("cut")
time.sleep(1000)`,
    ]);
    for await (const { text } of hog.output()) if (text.includes('cut')) break;
    await t.rejects(modest.exec(`cat </dev/tcp/${OTHER.public}/8081`), { blame: 'platform' });
    t.has(await greedy.exec('true'), { ok: true }, 'the one that took them gains nothing');
  },
);
