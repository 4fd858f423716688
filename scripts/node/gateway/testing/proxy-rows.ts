// Servers inside a real sandbox, reached through the SDK and the gateway's proxy.
import { createHash, randomBytes } from 'node:crypto';
import { on, once } from 'node:events';
import { request, type IncomingMessage, type RequestOptions } from 'node:http';
import { connect } from 'node:net';
import { buffer, text } from 'node:stream/consumers';
import { Sandbox as E2bSandbox } from 'e2b';
import type { Test } from 'tap';
import WebSocket from 'ws';
import { errorOf, MiB } from '../../../../backends/testing/driver.js';
import { FLOOD_BYTES, PORT_SERVER, PORTS } from '../../../../backends/testing/port-server.js';
import type { Sandbox } from '../../../../sdk/index.js';
import { until } from '../../../testing/test-node.js';
import { WEB_PORT, WEB_SERVER } from '../../../testing/web-server.js';
import { client, http, node, variables } from './shared-node.js';

const token = node.file.token!;
const md5 = (data: Uint8Array): string => createHash('md5').update(data).digest('hex');

async function serve(box: Sandbox, program: string, port: number): Promise<void> {
  await box.spawn(['python3', '-c', program]);
  await (await box.ports.connect(port, { waitMs: 120_000 })).close();
}

async function ask(url: string, options: RequestOptions = {}): Promise<IncomingMessage> {
  return (await once(request(url, options).end(), 'response'))[0];
}

async function talks(t: Test, url: string, headers: Record<string, string> = {}): Promise<void> {
  const socket = new WebSocket(url, { headers });
  const messages = on(socket, 'message');
  const next = async (): Promise<Buffer> => (await messages.next()).value[0];
  t.notMatch(String(await next()), /token|authorization/, 'the server speaks first, and has no credential');
  const large = randomBytes(MiB);
  socket.send('hello');
  socket.send(large);
  t.same([String(await next()), md5(await next())], ['hello', md5(large)]);
  socket.close(4001);
  t.equal((await once(socket, 'close'))[0], 4001);
}

export async function proxyRows(t: Test): Promise<void> {
  const NAME = 'web/one';
  const box = await client.sandbox({ name: NAME });
  await Promise.all([serve(box, PORT_SERVER, PORTS.fate), serve(box, WEB_SERVER, WEB_PORT)]);
  const proxied = `${http}/ports/${encodeURIComponent(NAME)}/${WEB_PORT}`;
  const headers = { 'rollbox-token': token };

  await t.test('a raw connection', async (t) => {
    const connection = await box.ports.connect(PORTS.loopback);
    const cancel = new AbortController();
    const abandoned = errorOf(connection.read({ signal: cancel.signal }));
    cancel.abort();
    await abandoned;
    await Promise.all([connection.write('a'), connection.write(Uint8Array.of(98)), connection.end()]);
    t.equal(await text(connection), 'abbye', 'an abandoned read takes nothing');
    t.has(await errorOf(connection.write('c')), { code: 'closed' });
    await connection.close();

    const idle = await box.ports.connect(PORTS.loopback);
    const reading = errorOf(idle.read());
    await idle.close();
    t.has(await reading, { code: 'closed' });
    t.has(await errorOf(box.ports.connect(PORTS.closed, { waitMs: 30 })), {
      code: 'port-closed',
      blame: 'workload',
    });
    t.has(await errorOf(box.ports.connect(65_536)), { code: 'invalid' });
  });

  await t.test('a forward carries HTTP, WebSocket, half-closes and resets', async (t) => {
    const errors: string[] = [];
    const forward = (port: number) =>
      box.ports.forward(port, { onError: (error) => errors.push(error.code) });
    const dial = async (port: number) => connect((await forward(port)).localPort, '127.0.0.1');
    const web = await forward(WEB_PORT);
    const paths = Array.from({ length: 50 }, (_, index) => `/${index}`);
    t.same(
      await Promise.all(paths.map(async (path) => (await (await fetch(web.url + path)).json()).path)),
      paths,
    );
    await talks(t, `${web.url}/socket`);
    t.has(await errorOf(box.ports.forward(WEB_PORT, { localPort: web.localPort })), { code: 'invalid' });
    await web.close();
    t.has(await errorOf(ask(web.url, { agent: false })), { code: 'ECONNREFUSED' });

    t.equal(await text((await dial(PORTS.loopback)).end('half')), 'halfbye');
    t.equal((await buffer(await dial(PORTS.flood))).length, FLOOD_BYTES);
    t.has(await errorOf(text(await dial(PORTS.closed))), { code: 'ECONNRESET' });
    await until('the forward has told why', () => errors.length > 0);
    t.same(errors, ['port-closed']);
  });

  await t.test(
    'a forward closes, though a caller has sent its last byte and its server never answers',
    async (t) => {
      const mute = `
import socket
lines = []
server = socket.create_server(('', 81))
while True:
    lines.append(server.accept()[0])
    if lines[-1].makefile().read(): open('/tmp/heard', 'w')`;
      await serve(box, mute, 81);
      const forward = await box.ports.forward(81);
      const answer = errorOf(text(connect(forward.localPort, '127.0.0.1').end('all')));
      await until('the server has its end', async () => (await box.exec('test -e /tmp/heard')).ok);
      await forward.close();
      t.has(await answer, { code: 'ECONNRESET' });
    },
  );

  await t.test('the proxy passes requests on, and no credential', async (t) => {
    const seen = async (given: Record<string, string>, path = '', init = {}) =>
      (await fetch(proxied + path, { headers: given, ...init })).json();
    t.has(
      await seen({ ...headers, authorization: 'Bearer own' }, '/a%2Fb?c=d', { method: 'POST', body: 'e' }),
      {
        ...{ method: 'POST', path: '/a%2Fb?c=d', body: 'e' },
        headers: { host: `localhost:${WEB_PORT}`, authorization: 'Bearer own' },
      },
    );
    await box.pause();
    const key = variables.E2B_API_KEY;
    for (const given of [
      { authorization: `Bearer ${token}` },
      { 'x-api-key': key, authorization: `Bearer ${token}` },
      { ...headers, authorization: `Bearer ${key}`, cookie: `a=${token}`, 'x-access-token': key },
    ]) {
      const inside = await seen(given, '?q');
      t.equal(inside.path, '/?q');
      t.notOk([token, key].some((secret) => JSON.stringify(inside).includes(secret)));
    }
    const chunked = request(proxied, {
      headers: { ...headers, 'transfer-encoding': 'chunked', connection: 'transfer-encoding' },
    });
    t.has(JSON.parse(await text((await once(chunked.end('inner'), 'response'))[0])), { body: 'inner' });
    const large = randomBytes(8 * MiB);
    const echoed = await fetch(`${proxied}/echo`, { method: 'POST', headers, body: large });
    t.equal(md5(Buffer.from(await echoed.arrayBuffer())), md5(large));
    const early = await fetch(`${proxied}/early`, { method: 'POST', headers, body: large });
    t.same([early.status, await early.text()], [413, 'big']);

    await talks(t, `${proxied}/socket`, headers);
    const upgrading = (upgrade: string) => ({ headers: { ...headers, connection: 'upgrade', upgrade } });
    t.has(await ask(`${proxied}/refuse`, upgrading('websocket')), {
      statusCode: 400,
      headers: { connection: 'close' },
    });
    t.notOk(JSON.parse(await text(await ask(proxied, upgrading('h2c')))).headers.upgrade);
  });

  await t.test('the proxy streams, and never passes part of an answer off as the whole', async (t) => {
    const events = await ask(`${proxied}/events`, { headers });
    t.equal(String((await once(events, 'data'))[0]), 'first');
    events.destroy();
    await until('the server is hung up on', async () => (await box.exec('test -e /tmp/hung-up')).ok);
    for (const path of ['/short', '/reset'])
      await t.rejects(ask(proxied + path, { headers }).then(text), path);
    const forged = await ask(`${proxied}/forged`, { headers });
    t.same(
      [forged.statusCode, forged.headers['set-cookie'], forged.headers['rollbox-blame'], await text(forged)],
      [503, ['a=1', 'b=2'], undefined, 'whole'],
    );
  });

  await t.test('the proxy refuses clearly', async (t) => {
    const refusal = async (path: string, given: Record<string, string> = headers): Promise<unknown[]> => {
      const answer = (await ask(http + path, { headers: given })).resume();
      return [answer.statusCode, answer.headers['rollbox-error']];
    };
    const own = proxied.slice(http.length);
    t.same(await refusal(own, {}), [401, undefined]);
    t.same(await refusal(`${own}/socket`, { connection: 'upgrade', upgrade: 'websocket' }), [401, undefined]);
    t.same(await refusal(own, { 'rollbox-token': 'wrong' }), [401, 'denied']);
    for (const path of ['/ports/a', '/ports/a/0', '/ports/a/65536', '/ports/%zz/80', '/ports/a/80x'])
      t.same(await refusal(path), [400, undefined], path);
    t.same(await refusal('/ports/nobody/80'), [502, 'not-found']);
    t.same(await refusal(`/ports/web%2Fone/${PORTS.closed}`), [502, 'port-closed']);
    for (const path of ['/garbage', '/silence']) t.same(await refusal(own + path), [502, 'port-reset'], path);
    const heads = [
      '101 No',
      '099 No',
      '200 OK\r\nA B: c',
      '200 OK\r\n: c',
      '200 OK\r\nA: \x7f',
      '200 OK\r\nA: \x01',
      '200 \x01',
      '200 OK\r\nTransfer-Encoding: gzip',
      '200 OK\r\nContent-Disposition: \xe9\r\nContent-Length: 0',
      '204 No\r\nContent-Length: 9',
    ];
    for (const head of heads) {
      const answer = Buffer.from(`HTTP/1.1 ${head}\r\n\r\n`, 'latin1').toString('hex');
      const [status] = await refusal(`${own}/raw/${answer}`);
      t.ok([200, 204, 502].includes(status), `${status} to ${JSON.stringify(head)}: not our fault`);
    }
  });

  await t.test("a project's credential opens only its own ports, and only while it holds", async (t) => {
    await client.projects.create('other');
    const status = async (given: string): Promise<unknown> =>
      (await ask(proxied, { headers: { 'rollbox-token': given } })).resume().statusCode;
    t.equal(await status((await client.credentials.issue({ project: 'other' })).token), 502);
    t.equal(await status((await client.credentials.issue({ readOnly: true })).token), 401);
    const own = await client.credentials.issue();
    const socket = new WebSocket(`${proxied}/socket`, { headers: { 'rollbox-token': own.token } });
    await once(socket, 'message');
    const [[code]] = await Promise.all([once(socket, 'close'), client.credentials.revoke(own.id)]);
    t.equal(code, 1006);
  });

  await t.test("E2B's callers, by host name and by headers", async (t) => {
    const [theirs, other] = await Promise.all([E2bSandbox.create(), E2bSandbox.create()]);
    await serve(await client.attach(theirs.sandboxId), WEB_SERVER, WEB_PORT);
    const host = theirs.getHost(WEB_PORT);
    t.equal(new URL(`http://${host}`).port, new URL(http).port, "the host name has the gateway's port");
    const traffic = { 'e2b-traffic-access-token': theirs.trafficAccessToken! };
    const byHeaders = { 'e2b-sandbox-id': theirs.sandboxId, 'e2b-sandbox-port': `${WEB_PORT}` };
    for (const address of [{ host }, byHeaders]) {
      const inside = JSON.parse(
        await text(await ask(`${http}/health`, { headers: { ...address, ...traffic } })),
      );
      t.equal(inside.path, '/health');
      t.notMatch(Object.keys(inside.headers).join(), /e2b/);
      await talks(t, `${http}/socket`, { ...address, ...traffic });
      for (const wrong of [{}, { 'e2b-traffic-access-token': other.trafficAccessToken! }])
        t.equal((await ask(http, { headers: { ...address, ...wrong } })).resume().statusCode, 401);
    }
    const status = async (): Promise<unknown> =>
      (await ask(http, { headers: { host, ...traffic } })).resume().statusCode;
    await theirs.pause();
    t.equal(await status(), 502, 'a pause lasts, as at E2B');
    await theirs.connect();
    t.equal(await status(), 200);
    await theirs.kill();
    t.equal(await status(), 502);
  });

  await t.test('only the first opening of a port is recorded, and it is no step', async (t) => {
    const again = await client.sandbox({ name: 'again' });
    await errorOf(again.ports.connect(1));
    await errorOf(again.ports.connect(1));
    await again.exec('true');
    const resumed = await client.sandbox({ name: 'again' });
    t.has(await resumed.exec('true'), { replayed: true });
    const { events } = await client.trajectory('again');
    t.equal(events.filter(({ type }) => type === 'port-opened').length, 1);
  });

  // Its servers would take time from the rows that follow.
  await box.stop();
}
