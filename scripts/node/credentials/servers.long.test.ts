// Credentials across nodes, restarts and an upgrade, and on an operator's own NATS cluster.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { connect as connectNats } from 'nats';
import t from 'tap';
import { parseToken } from '../../../actors/protocol/credentials.js';
import { LOOPBACK, greets } from '../../../journal/server/address.js';
import { findServerProgram } from '../../../journal/server/process.js';
import { natsHashOf } from '../../../journal/server/users.js';
import { freePorts } from '../../../journal/testing/cluster.js';
import { clusterServerPath } from '../../setup/nats.js';
import { LONG_GRACE } from '../../testing/test-cluster.js';
import { CHECKOUT, TestNode, until } from '../../testing/test-node.js';

const DENIED = { code: 'denied' };

function stockClient(servers: string, token: string) {
  const { id, secret } = parseToken(token)!;
  return connectNats({ servers, user: id, pass: secret, reconnect: false, ignoreClusterUpdates: true });
}

await t.test('on the private server: an upgrade, a node that joins, restarts and expiry', async (t) => {
  const [joined, owner] = [new TestNode(t), new TestNode(t)];
  const folder = join(owner.home, 'nats');
  const [port] = await freePorts(1);
  const earlier = { format: 1, name: 'old', token: 'old-token', host: LOOPBACK, port, portKnown: true };
  mkdirSync(folder, { recursive: true });
  writeFileSync(join(folder, 'server.json'), JSON.stringify({ ...earlier, storeBytes: 2 ** 30 }));
  const config = `server_name: old\nlisten: "${LOOPBACK}:${port}"\nauthorization { token: "old-token" }\n`;
  writeFileSync(join(folder, 'nats.conf'), config);
  const old = spawn(findServerProgram()!, ['--config', join(folder, 'nats.conf')], { stdio: 'ignore' });
  t.teardown(() => void old.kill());
  await until('the earlier release serves', () => greets(earlier, 'old'));

  await owner.up(['--node-id', 'owner', ...LONG_GRACE]);
  const { url, token } = owner.file;
  t.same([url, token], [`nats://${LOOPBACK}:${port}`, 'old-token']);
  await joined.up(['--node-id', 'joined', '--url', url, '--token', token!, ...LONG_GRACE]);
  const operator = await owner.connect();
  await operator.projects.create('team');
  const issued = await Promise.all([1, 2, 3, 4].map(() => operator.credentials.issue({ project: 'team' })));
  const [kept, doomed] = await Promise.all(issued.map(({ token }) => owner.connect({ token })));

  await operator.drain('owner');
  const box = await kept.sandbox({ name: 'there' });
  t.equal((await kept.history('there')).sandbox.node, 'joined');
  await owner.killNats();
  t.equal((await box.exec('echo back')).stdout, 'back\n', 'a credential outlives a crash of NATS');

  const nats = await until('NATS is back', () => stockClient(url, issued[1].token).catch(() => null));
  await owner.killDaemon();
  t.equal(await operator.credentials.revoke(issued[1].id), 1);
  await t.rejects(doomed.history('there'), DENIED, 'nodes refuse it while nobody can tell NATS');
  const impatient = await owner.connect({ retryForMs: 0 });
  await t.rejects(impatient.credentials.issue(), { code: 'unavailable', message: /private server/ });
  await owner.up();
  await nats.closed();

  const brief = await kept.credentials.issue({ expiresInMs: 20_000 });
  const [client, open] = await Promise.all([
    owner.connect({ token: brief.token }),
    stockClient(url, brief.token),
  ]);
  await open.closed();
  await t.rejects(client.list(), DENIED, 'expiry cuts connections too');

  const refused = await new TestNode(t).cli(['up', '--url', url, '--token', issued[0].token]);
  t.match(refused.stderr, /a project's/, 'no node runs on a credential of a project');
});

await t.test("on the operator's own cluster, set up as the manual says", async (t) => {
  const node = new TestNode(t);
  const program = await clusterServerPath(node.env.ROLLBOX_STORE!);
  const manual = readFileSync(join(CHECKOUT, 'docs/credentials.md'), 'utf8');
  const [, fragment] = /```\n(pid_file.*?)```/s.exec(manual)!;
  const [, seed] = /echo '(users: .*)' > users.conf/.exec(manual)!;
  const ports = await freePorts(6);
  const routes = ports.slice(3).map((port) => `"nats://${LOOPBACK}:${port}"`);
  const token = 'the-cluster-token';
  const servers = routes.map((_, at) => {
    const [folder, name, port] = [join(node.folder, `nats${at}`), `nats${at}`, ports[at]];
    mkdirSync(folder);
    writeFileSync(join(folder, 'users.conf'), seed);
    writeFileSync(
      join(folder, 'nats.conf'),
      `server_name: ${name}\nlisten: "${LOOPBACK}:${port}"\njetstream { store_dir: "." }\n${fragment}
      cluster { name: own, listen: "${LOOPBACK}:${ports[3 + at]}", routes: [${routes.join()}] }`,
    );
    const child = spawn(program, ['-c', 'nats.conf', '--auth', natsHashOf(token)], {
      cwd: folder,
      stdio: 'ignore',
    });
    return { folder, name, port, child, url: `nats://${LOOPBACK}:${port}` };
  });
  try {
    for (const { name, port } of servers)
      await until(`${name} answers`, () => greets({ host: LOOPBACK, port }, name));
    const url = servers.map(({ url }) => url).join();
    await node.up([
      '--url',
      url,
      '--token',
      token,
      '--replicas',
      '3',
      '--store-size',
      '256MiB',
      ...LONG_GRACE,
    ]);
    const operator = await node.connect();
    await operator.projects.create('team');
    await t.rejects(operator.credentials.issue(), {
      code: 'unsupported',
      message: /rollbox credential sync/,
    });

    for (const { folder, url } of servers) {
      const flags = ['--users-file', join(folder, 'users.conf'), '--pid-file', join(folder, 'nats.pid')];
      const env = { ROLLBOX_URL: url, ROLLBOX_TOKEN: token };
      const { printed, child } = node.launchCli(['credential', 'sync', ...flags], { env });
      await until('it syncs', () => printed.stdout.includes('keeping the users') || child.exitCode !== null);
      t.equal(printed.stderr, '');
    }
    const issued = await operator.credentials.issue({ project: 'team' });
    const worker = await node.connect({ token: issued.token });
    const open = await Promise.all(
      servers.map(({ url }) => until('it is let in', () => stockClient(url, issued.token).catch(() => null))),
    );
    t.equal((await (await worker.sandbox()).exec('echo hello')).stdout, 'hello\n');
    await t.rejects(node.connect({ token: issued.token, project: 'default' }), DENIED);
    await operator.credentials.revoke(issued.id);
    await t.rejects(worker.list(), DENIED);
    await Promise.all(open.map((nats) => nats.closed()));
    await node.down();
  } finally {
    await Promise.all(servers.map(({ child }) => child.kill('SIGKILL') && once(child, 'exit')));
  }
});
