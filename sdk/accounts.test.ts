// Connecting to an operator's own NATS server: TLS, a password, and rights to one project only.
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { connect as connectNats } from 'nats';
import t from 'tap';
import { encode } from '../actors/protocol/codec.js';
import { findServerProgram } from '../journal/server/process.js';
import { until } from '../journal/testing/servers.js';
import { connect } from './index.js';

const folder = mkdtempSync(join(tmpdir(), 'rollbox-accounts-'));
const caFile = join(folder, 'cert.pem');
const certificate =
  'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key.pem -out cert.pem ' +
  '-subj /CN=localhost -addext subjectAltName=IP:127.0.0.1,DNS:localhost';
execFileSync('openssl', certificate.split(' '), { cwd: folder, stdio: 'pipe' });
writeFileSync(
  join(folder, 'nats.conf'),
  `listen: "127.0.0.1:-1"
  tls { cert_file: cert.pem, key_file: key.pem, timeout: 60 }
  authorization { timeout: 60, users: [
    { user: node, password: one }
    { user: worker, password: two, permissions: {
      publish: { allow: "rollbox.v1.team.>", deny: "rollbox.v1.team.*.delete" }
      subscribe: "rollbox-inbox.v1.team.>"
    } }
  ] }`,
);
const server = spawn(findServerProgram(), ['-c', 'nats.conf'], { cwd: folder });
const exited = once(server, 'exit');
let log = '';
server.stderr.on('data', (text) => (log += text));
t.teardown(async () => {
  server.kill('SIGKILL');
  await exited;
  rmSync(folder, { recursive: true });
});
const [, address] = await until('NATS listens', () => /client connections on (127\.0\.0\.1:\d+)\s/.exec(log));
const url = `nats://${address}`;

await t.test('a worker gets in with its password over TLS, and no further than its rights', async (t) => {
  const node = await connectNats({ servers: url, user: 'node', pass: 'one', tls: { caFile } });
  t.teardown(() => node.close());
  node.subscribe('rollbox.v1.*.*.*', {
    callback: (_error, message) => void message.respond(encode({ value: { node: 'stand-in' } })),
  });
  await node.flush();
  const good = { url, user: 'worker', password: 'two', tls: { caFile }, project: 'team' };

  await using client = await connect(good);
  await t.rejects(client.delete('box'), { code: 'denied', message: /may not send "delete"/ });
  t.same(await client.status(), { node: 'stand-in' });
  await (await connect({ ...good, tls: { ca: readFileSync(caFile, 'utf8') } })).close();

  await t.rejects(connect({ ...good, project: 'other' }), { code: 'denied', message: /project "other"/ });
  await t.rejects(connect({ ...good, password: 'one' }), { code: 'denied' });
  await t.rejects(connect({ ...good, tls: true }), { message: /certificate/ });
  await t.rejects(connect({ ...good, tls: { caFile: join(folder, 'none') } }), {
    code: 'invalid',
    message: /none/,
  });
});
