// The HTTP port where it takes time: its limits, outages, and restarts of the daemon.
import { once } from 'node:events';
import { connect, type Socket } from 'node:net';
import { text } from 'node:stream/consumers';
import t from 'tap';
import { errorOf } from '../../../backends/testing/driver.js';
import { PORT_SERVER, PORTS } from '../../../backends/testing/port-server.js';
import { startGateway } from '../../testing/test-gateway.js';
import { CLI, TestNode, until } from '../../testing/test-node.js';

const { node, http, variables } = await startGateway(t);
const client = await node.connect();
const keyed = { 'x-api-key': variables.E2B_API_KEY };
const dial = (url: string): Socket => connect(Number(new URL(url).port), '127.0.0.1');

const NAME = 'served';
const box = await client.sandbox({ name: NAME });
await box.spawn(['python3', '-c', PORT_SERVER]);
await (await box.ports.connect(PORTS.fate, { waitMs: 120_000 })).close();

const DEAF_SERVER = `
import socket, time
server = socket.create_server(('', 80), backlog=0)
filler = socket.create_connection(('127.0.0.1', 80))
open('/tmp/full', 'w')
time.sleep(3600)`;

/** Its server's queue is full, so a connection to port 80 is neither made nor refused. */
async function deafSandbox(name: string) {
  const deaf = await client.sandbox({ name });
  await deaf.spawn(['python3', '-c', DEAF_SERVER]);
  await until('its queue is full', async () => (await deaf.exec('test -e /tmp/full')).ok);
  return deaf;
}

async function proxied(name: string, port: number): Promise<unknown[]> {
  const { status, headers } = await fetch(`${http}/ports/${name}/${port}`, { headers: keyed });
  return [status, headers.get('rollbox-blame')];
}

await t.test('whatever stands still is told so: a head, a body, a server that accepts nothing', async (t) => {
  const stalled = (begun: string): Promise<string> => {
    const socket = dial(http);
    socket.write(begun);
    return text(socket);
  };
  const head = `HTTP/1.1\r\nhost: x\r\nx-api-key: ${variables.E2B_API_KEY}\r\n`;
  const paths = ['/v2/sandboxes', new URL(variables.SANDBOX_FUSION_URL).pathname];
  const begun = [
    '',
    `GET / ${head}`,
    ...paths.map((path) => `POST ${path} ${head}content-length: 9\r\n\r\n{`),
  ];

  const deaf = await deafSandbox('deaf');
  const [late, ...answers] = await Promise.all([proxied('deaf', 80), ...begun.map(stalled)]);
  for (const answer of answers) t.match(answer, /^HTTP\/1.1 408 /);
  t.same(late, [504, null]);
  await deaf.stop();
});

await t.test("our outage is not put down to a sandbox's server", async (t) => {
  const deaf = await deafSandbox('cut-off');
  const answer = proxied(deaf.name, 80);
  const opened = async () =>
    (await client.trajectory(deaf.name)).events.filter(({ type }) => type === 'port-opened');
  await until('the proxy is connecting', async () => (await opened()).length === 1);
  const nats = await node.natsPid();
  process.kill(nats, 'SIGSTOP');
  t.same(await answer.finally(() => process.kill(nats, 'SIGCONT')), [503, 'platform']);
  await deaf.stop();
});

await t.test('connections take at most half of the files that the daemon may open', async (t) => {
  const small = new TestNode(t);
  t.has(await small.launch('prlimit', ['--nofile=1024', process.execPath, CLI, 'up']).ended, { code: 0 });
  const sockets = Array.from({ length: 1100 }, () =>
    dial(small.file.http)
      .on('error', () => {})
      .resume(),
  );
  t.teardown(() => sockets.forEach((socket) => socket.destroy()));
  const open = (): number => sockets.filter(({ closed }) => !closed).length;
  await until('the excess is closed', () => open() <= 512);
  t.ok(open() > 500, `${open()} are open`);
  t.ok((await (await (await small.connect()).sandbox()).exec('true')).ok, 'the node works on');
});

await t.test('rollbox forward wakes the sandbox, outlasts a daemon, and ends with the sandbox', async (t) => {
  const cli = node.launchCli(['forward', NAME, `${PORTS.loopback}`, '--json', '--wait', '10s']);
  await until('it listens', () => cli.printed.stdout.trim().endsWith('}') || cli.child.exitCode);
  await box.pause();
  const socket = connect(JSON.parse(cli.printed.stdout).localPort, '127.0.0.1');
  const echo = async (word: string): Promise<string> => {
    socket.write(word);
    return String((await once(socket, 'data'))[0]);
  };
  t.equal(await echo('a'), 'a');
  await node.killDaemon();
  t.same(await Promise.all([echo('b'), node.up()]), ['b', undefined]);

  const connection = await box.ports.connect(PORTS.loopback);
  const [raw, local] = [errorOf(connection.read()), errorOf(text(socket))];
  await box.stop();
  t.has(await raw, { code: 'stopped' });
  t.has(await local, { code: 'ECONNRESET' });
  t.match(await cli.ended, { stderr: /was stopped/ });
  t.equal((await proxied(NAME, PORTS.loopback))[0], 502);
  t.match(await node.succeed(['replay', NAME]), /port +\d+ opened by/);
});

await t.test('--http-host opens another address', async (t) => {
  await node.killDaemon();
  await node.up(['--http-host', '127.0.0.2']);
  const { E2B_API_URL } = JSON.parse(await node.succeed(['env', '--json']));
  t.match(E2B_API_URL, 'http://127.0.0.2:');
  t.equal((await fetch(`${E2B_API_URL}/v2/sandboxes`, { headers: keyed })).status, 200);
});
