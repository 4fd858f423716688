import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync, readdirSync, realpathSync, statSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { promisify } from 'node:util';
import t from 'tap';
import { SILENT } from '../../actors/ports/world.js';
import { freePorts } from '../testing/cluster.js';
import { openStore, serverFolder, startServer, until } from '../testing/servers.js';
import { greets, parseListen } from './address.js';
import { ensureServer, serverPid, stopServer, superviseServer } from './index.js';
import { LOCKED_EXIT_CODE, findServerProgram, launch } from './process.js';
import { configText, readSettings } from './settings.js';

const portOf = ({ url }): number => Number(new URL(url).port);

async function occupy(t, port: number): Promise<void> {
  const squatter = createServer((socket) => socket.on('error', () => {}).end('INFO {}\r\n')).listen(
    port,
    '127.0.0.1',
  );
  t.teardown(() => new Promise((resolve) => squatter.close(resolve)));
  await once(squatter, 'listening');
}

await t.test('it is private: loopback, a secret in 0600 files only, a port that stays free', async (t) => {
  const server = await startServer(t);
  const { name, port } = readSettings(server.folder)!;
  const reached = await Promise.all(['127.0.0.1', '127.0.0.2'].map((host) => greets({ host, port }, name)));
  t.same(reached, [true, false]);
  const holders = readdirSync(server.folder)
    .map((file) => join(server.folder, file))
    .filter((path) => statSync(path).isFile() && readFileSync(path, 'utf8').includes(server.token));
  t.same(
    holders.map((path) => statSync(path).mode & 0o777),
    [0o600],
  );
  for (const file of ['cmdline', 'environ'])
    t.notMatch(readFileSync(`/proc/${server.pid}/${file}`, 'utf8'), server.token);
  const [low, high] = readFileSync('/proc/sys/net/ipv4/ip_local_port_range', 'utf8').split(/\s+/).map(Number);
  t.ok(port < low || port > high);
});

await t.test('it outlives the process that started it, and is found again', async (t) => {
  const folder = serverFolder(t);
  const script = `const { ensureServer } = await import(${JSON.stringify(import.meta.resolve('./index.js'))});
    console.log(JSON.stringify(await ensureServer({ folder: process.argv[1], logger: { info() {} } })));`;
  const { stdout } = await promisify(execFile)(process.execPath, [
    '--input-type=module',
    '--eval',
    script,
    folder,
  ]);
  t.same(await ensureServer({ folder, logger: SILENT }), JSON.parse(stdout));
  const second = launch(findServerProgram()!, realpathSync(folder), 'token');
  second.ref();
  const [code] = await once(second, 'exit');
  t.equal(code, LOCKED_EXIT_CODE, 'a second server never opens the same store');
});

await t.test('supervised, it comes back with its port, its token and its streams', async (t) => {
  const server = await startServer(t);
  const { clusterId } = await openStore(t, server);
  const stop = superviseServer(server);
  for (let pid = server.pid, deaths = 0; deaths < 2; deaths++) {
    process.kill(pid, 'SIGKILL');
    await until('another runs', () => ![null, pid].includes(serverPid(server.folder)));
    t.equal((await openStore(t, server, { connectWaitMs: 120_000 })).clusterId, clusterId);
    pid = serverPid(server.folder)!;
  }
  stop();
  await stopServer(server.folder);
  t.equal(serverPid(server.folder), null);
});

await t.test('a stale pid file gets no other process killed, or taken for the server', async (t) => {
  const server = await startServer(t);
  await stopServer(server.folder);
  const stranger = spawn('cat', { stdio: ['pipe', 'ignore', 'ignore'] });
  writeFileSync(join(server.folder, 'nats.pid'), String(stranger.pid));
  await stopServer(server.folder);
  t.not((await ensureServer(server)).pid, stranger.pid);
  stranger.stdin.end();
  t.same(await once(stranger, 'exit'), [0, null]);
  await t.resolves(stopServer(join(server.folder, 'absent')));
});

await t.test('a taken port is avoided at the first start, and named later', async (t) => {
  const folder = serverFolder(t);
  const [port] = await freePorts(1);
  await occupy(t, port);
  const sample = {
    format: 1,
    name: 'n',
    token: 'secret',
    host: '127.0.0.1',
    port,
    portKnown: false,
    storeBytes: 2 ** 30,
  };
  writeFileSync(join(folder, 'server.json'), JSON.stringify(sample));
  const server = await ensureServer({ folder, logger: SILENT });
  t.not(portOf(server), port);
  t.equal(server.token, 'secret');

  await t.rejects(ensureServer({ folder, listen: `127.0.0.1:${port}`, logger: SILENT }), /is taken/);
  t.equal((await ensureServer({ folder, logger: SILENT })).url, server.url, 'a failed move is forgotten');
  await stopServer(folder);
  await occupy(t, portOf(server));
  await t.rejects(ensureServer({ folder, logger: SILENT }), new RegExp(`Port ${portOf(server)} .* is taken`));
});

await t.test('listen moves a running server, which keeps its port and its data', async (t) => {
  const server = await startServer(t);
  const { clusterId } = await openStore(t, server);
  const moved = await ensureServer({ ...server, listen: '127.0.0.2' });
  t.equal(moved.url, `nats://127.0.0.2:${portOf(server)}`);
  t.equal((await openStore(t, moved)).clusterId, clusterId);
});

await t.test('listen addresses', async (t) => {
  const parsed = ['0.0.0.0', 'gpu-1:4222', ':4222', '4222', '::', '[::1]:80'].map((text) =>
    Object.values(parseListen(text)),
  );
  t.same(parsed, [
    ['0.0.0.0', null],
    ['gpu-1', 4222],
    ['0.0.0.0', 4222],
    ['0.0.0.0', 4222],
    ['::', null],
    ['::1', 80],
  ]);
  for (const bad of ['', 'a:0', 'a:70000', 'a"\nport: 1', 'nats://a'])
    t.throws(() => parseListen(bad), /HOST:PORT/);
});

await t.test('damaged settings, or a server that cannot start, are explained', async (t) => {
  const folder = serverFolder(t);
  const program = join(folder, 'broken');
  writeFileSync(program, '#!/bin/sh\n[ "$1" = --version ] && exec echo v2.9.0\necho no disk >&2; exit 1\n', {
    mode: 0o755,
  });
  await t.rejects(ensureServer({ folder, program, logger: SILENT }), /ended as it started: no disk/);
  const settings = readSettings(folder)!;
  t.same(
    ['2.9.10', '2.10.0'].map((version) => configText(settings, version).includes('sync_interval:')),
    [false, true],
  );
  writeFileSync(join(folder, 'server.json'), '{"token": secret');
  await t.rejects(ensureServer({ folder, logger: SILENT }), {
    message: /^(?!.*secret).*server\.json.*Repair it/,
  });
});
