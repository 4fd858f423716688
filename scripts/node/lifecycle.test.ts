import { once } from 'node:events';
import { existsSync, statSync } from 'node:fs';
import { createServer, type AddressInfo } from 'node:net';
import { join } from 'node:path';
import t from 'tap';
import { serverPid } from '../../journal/server/index.js';
import { TestNode, until } from '../testing/test-node.js';
import { daemonPid } from './lock.js';

const statusOf = async (node: TestNode) => JSON.parse(await node.succeed(['status', '--json']));

t.test('up, again and at once, gives one node that keeps its settings and its sandboxes', async (t) => {
  const node = new TestNode(t);
  t.match(await node.cli(['status']), { code: 1, stderr: /^rollbox: No node is running.*rollbox up.*\n$/ });
  const ups = await Promise.all([1, 2, 3].map(() => node.succeed(['up', '--json', '--sandboxes-max', '7'])));
  t.equal(ups.filter((up) => JSON.parse(up).started).length, 1);
  const first = node.file;
  t.match(await statusOf(node), {
    pid: first.pid,
    url: first.url,
    http: first.http,
    nodes: [{ sandboxesMax: 7 }],
  });
  t.equal(statSync(join(node.home, 'node.json')).mode & 0o777, 0o600);
  t.match(await (await fetch(`${first.http}/health`)).json(), {
    pid: first.pid,
    report: { node: first.node },
  });
  t.match(await node.cli(['node']), { code: 2, stderr: `Another node (process ${first.pid})` });
  await node.succeed(['exec', 'kept', '--', 'echo alive > /tmp/a']);

  process.kill(first.pid, 'SIGTERM');
  await until('the daemon ends', () => daemonPid(node.home) === null);
  const read = ['exec', 'kept', '--', 'cat /tmp/a'];
  t.match(await node.cli(read), { stdout: 'alive\n', stderr: /Started a node/ }, 'exec starts the same node');
  t.match(await statusOf(node), { node: first.node, url: first.url, nodes: [{ sandboxesMax: 7 }] });

  const own = JSON.parse(await node.succeed(['env', '--json']));
  await node.succeed(['up', '--sandboxes-max', '9'], { env: own });
  t.match(await statusOf(node), { nodes: [{ sandboxesMax: 9 }] }, 'new settings restart the daemon');
  await node.killNats();
  t.equal(await node.succeed(read), 'alive\n', 'ROLLBOX_URL of its own server leaves that supervised');

  await node.down();
  const foreground = node.launchCli(['node', '--reset']);
  await until('it logs', () => foreground.printed.stdout.includes('"msg":"serving"'));
  t.match(await statusOf(node), { pid: foreground.child.pid, nodes: [{ sandboxesMax: 4000 }] });
  t.match((await (await node.connect()).history('kept')).sandbox, { status: 'evicted' }, 'down evicted it');
  foreground.child.kill('SIGINT');
  const { code, stdout } = await foreground.ended;
  t.equal(code, 0);
  t.ok(
    stdout
      .trimEnd()
      .split('\n')
      .every((line) => JSON.parse(line).msg),
  );
});

t.test('a failed start prints its cause, and leaves nothing running or remembered', async (t) => {
  const node = new TestNode(t);
  const taken = createServer().listen(0, '127.0.0.1');
  t.teardown(() => void taken.close());
  await once(taken, 'listening');
  const port = `${(taken.address() as AddressInfo).port}`;
  t.match(await node.cli(['up', '--http-port', port]), { code: 1, stderr: /did not start.*EADDRINUSE/ });
  t.match(await node.cli(['up', '--store-size', '1KiB']), { code: 1, stderr: /did not start.*bytesMax/ });
  t.match(await node.cli(['up', '--grace', '30']), { code: 2, stderr: /--grace.*a unit/ });
  t.strictSame([daemonPid(node.home), serverPid(join(node.home, 'nats'))], [null, null]);
  t.notOk(existsSync(join(node.home, 'config.json')));
});

t.test('two homes run side by side, and one may join the other once it is empty', async (t) => {
  const [a, b] = await Promise.all([TestNode.start(t), TestNode.start(t)]);
  await a.succeed(['exec', 'box', '--', 'echo a > /tmp/who']);
  await b.succeed(['exec', 'box', '--', 'echo b > /tmp/who']);
  const who = (node: TestNode) => node.succeed(['exec', 'box', '--', 'cat /tmp/who']);
  t.strictSame([await who(a), await who(b)], ['a\n', 'b\n']);

  const joining = ['up', '--url', a.file.url, '--token', a.file.token!];
  t.match(await b.cli(joining), { code: 1, stderr: /holds 1 sandbox of cluster.*rollbox down/ });
  t.not(daemonPid(b.home), null, 'it runs again with its earlier settings');
  t.equal(await who(b), 'b\n', 'the refusal lost nothing');
  await b.down();
  t.equal(await who(a), 'a\n', 'down touches one home only');

  await b.succeed(joining);
  const client = await a.connect();
  await until('they hear each other', async () => (await client.status()).nodes.length === 2);
  t.equal(await who(b), 'a\n');
  t.equal(serverPid(join(b.home, 'nats')), null);
  await b.down();
});
