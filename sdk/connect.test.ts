// A real NATS server, with a stand-in for the node: these tests are about the connection alone.
import { execFile } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { connect as connectNats } from 'nats';
import t from 'tap';
import { encode } from '../actors/protocol/codec.js';
import { ensureServer, stopServer } from '../journal/server/index.js';
import { startServer, until } from '../journal/testing/servers.js';
import { connect } from './index.js';
import { NatsTransport } from './nats-transport.js';

const server = await startServer(t);
const { url, token, folder } = server;
process.env.ROLLBOX_HOME = folder;
delete process.env.ROLLBOX_URL;
delete process.env.ROLLBOX_TOKEN;

/** Answers `status`, and no other request. */
async function standIn(t, project = 'default') {
  const nats = await connectNats({ servers: url, token, maxReconnectAttempts: -1, reconnectTimeWait: 50 });
  t.teardown(() => nats.close());
  const heard = [];
  nats.subscribe(`rollbox.v1.${project}.*.*`, {
    callback(_error, message) {
      heard.push(message);
      if (message.subject.endsWith('.status')) message.respond(encode({ value: { node: 'stand-in' } }));
    },
  });
  await nats.flush();
  return heard;
}

await t.test('each way of failing to connect names its cause', async (t) => {
  await t.rejects(connect(), { code: 'unavailable', message: /No Rollbox node is running.*rollbox up/ });
  await t.rejects(connect({ url, token }), { code: 'unavailable', message: /NATS is up.*no Rollbox node/ });
  await t.rejects(connect({ url, token: 'wrong' }), { code: 'denied', message: /refused the credential/ });
  await t.rejects(connect({ url }), { code: 'denied' });
  await t.rejects(connect({ url, token, tls: true }), { message: /tls/i }, 'TLS is never given up silently');
  await t.rejects(connect({ url, tokn: token }), { code: 'invalid', message: /unknown field "tokn"/ });
  await t.rejects(connect({ url, token, project: 'a.b' }), { code: 'invalid', message: /project/ });
  await t.rejects(connect({ url, token, user: 'u' }), { code: 'invalid' });
  await t.rejects(connect({ url, credsFile: join(folder, 'none') }), {
    code: 'invalid',
    message: /credsFile/,
  });
  await t.rejects(connect({ url: url.replace('//', '//hidden@') }), {
    code: 'invalid',
    message: /^(?!.*hidden)/,
  });
  writeFileSync(join(folder, 'node.json'), '{"pid":');
  await t.rejects(connect(), { code: 'invalid', message: /node\.json is damaged/ });
});

await t.test(
  "the node is found by the home, then by the environment, under the project's inbox",
  async (t) => {
    const heard = await standIn(t, 'team');
    writeFileSync(join(folder, 'node.json'), JSON.stringify({ pid: 1, node: 'n', url, token, http: null }));
    await (await connect({ project: 'team' })).close();
    t.match(heard[0].reply, /^rollbox-inbox\.v1\.team\./);

    Object.assign(process.env, { ROLLBOX_URL: url, ROLLBOX_TOKEN: 'wrong' });
    await t.rejects(connect({ project: 'team' }), { code: 'denied' });
    process.env.ROLLBOX_TOKEN = token;
    await (await connect({ project: 'team' })).close();
    const otherSpelling = url.replace('nats://', '');
    await t.rejects(
      connect({ url: otherSpelling }),
      { code: 'denied' },
      'its token goes to no other address',
    );
  },
);

await t.test(
  'the client never loads SQLite, and close lets a process with a call under way exit',
  async (t) => {
    await standIn(t);
    const program = `
    import { createRequire } from 'node:module';
    import { connect } from ${JSON.stringify(new URL('index.js', import.meta.url).href)};
    const client = await connect();
    const call = client.sandbox().catch((error) => error.code);
    await client.status();
    await client.close();
    const loaded = Object.keys(createRequire(process.execPath).cache);
    console.log(await call, ['nats-io', 'sqlite'].map((word) => loaded.some((path) => path.includes(word))));`;
    const env = { ROLLBOX_URL: url, ROLLBOX_TOKEN: token };
    const { stdout } = await promisify(execFile)(process.execPath, ['--input-type=module', '-e', program], {
      env,
    });
    t.equal(stdout, 'closed [ true, false ]\n');
  },
);

await t.test(
  'a broken connection fails requests in flight, and the client comes back by itself',
  async (t) => {
    const heard = await standIn(t);
    await using patient = await connect();
    const transport = await NatsTransport.open({ servers: url, token });
    t.teardown(() => transport.close());
    const unanswered = transport
      .request('rollbox.v1.default.any.list', encode({}), 3_600_000)
      .catch((error) => error);
    await until('the request has arrived', () => heard.some(({ subject }) => subject.endsWith('.list')));
    process.kill(server.pid, 'SIGKILL');
    t.equal((await unanswered).reason, 'disconnected');
    await stopServer(folder);
    await t.rejects(connect(), { code: 'unavailable', message: /Cannot connect to/ });
    const status = patient.status();
    await ensureServer(server);
    t.same(await status, { node: 'stand-in' });
  },
);
