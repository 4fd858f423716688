// The HTTP port itself: who may use it, and what it does with bad requests.
import { once } from 'node:events';
import { connect } from 'node:net';
import { text } from 'node:stream/consumers';
import { RateLimitError, Sandbox } from 'e2b';
import type { Test } from 'tap';
import { apiKeyOf } from '../../../../sdk/gateway/keys.js';
import { SERVICES } from '../../../../sdk/gateway/services.js';
import { httpForOthers } from '../../../cli/env.js';
import { until } from '../../../testing/test-node.js';
import { client, http, variables } from './shared-node.js';

const port = Number(new URL(http).port);
const keyed = { 'x-api-key': variables.E2B_API_KEY };
const statusOf = async (path: string, init?: RequestInit) => (await fetch(http + path, init)).status;
const bearer = (token: string) => ({ headers: { authorization: `Bearer ${token}` } });

/** What the node answers before it closes the connection. */
function raw(request: string): Promise<string> {
  const socket = connect(port, '127.0.0.1');
  socket.write(request);
  return text(socket);
}

export async function portRows(t: Test): Promise<void> {
  await t.test('it listens on 127.0.0.1 alone', async (t) => {
    await t.rejects(once(connect(port, '127.0.0.2'), 'connect'), { code: 'ECONNREFUSED' });
    t.equal(httpForOthers(http, undefined), http);
    t.notMatch(httpForOthers(http, '0.0.0.0'), '127.0.0.1');
  });

  await t.test('all but the health check needs a credential', async (t) => {
    t.equal(await statusOf('/health'), 200);
    for (const path of ['/metrics', '/v2/sandboxes', '/sandboxes/x', '/snapshots', '/', '/nothing']) {
      t.same([await statusOf(path), await statusOf(path, bearer('wrong'))], [401, 401], path);
    }
    t.equal(await statusOf('/metrics', bearer(variables.ROLLBOX_METRICS_TOKEN)), 200);
    t.equal(await statusOf('/metrics', bearer(variables.ROLLBOX_TOKEN)), 200);
    t.equal(await statusOf('/v2/sandboxes', bearer(variables.ROLLBOX_TOKEN)), 200);
    t.equal(await statusOf('/v2/sandboxes', bearer(variables.ROLLBOX_METRICS_TOKEN)), 401);
  });

  await t.test('no route of any service answers a stranger, or one with a wrong credential', async (t) => {
    const wrong = { 'x-api-key': 'e2b_00', 'x-access-token': 'wrong' };
    const bodies = { 'content-type': 'application/connect+json' };
    for (const { routes } of SERVICES) {
      for (const route of Object.keys(routes).filter((key) => key !== '*')) {
        const [method, path] = route.replace(/:\w+/g, 'x').split(' ');
        const isForEnvd = /^\/(\w+\.|health|files)/.test(path);
        for (const given of [{}, wrong]) {
          const headers = { ...given, ...bodies, ...(isForEnvd && { 'e2b-sandbox-id': 'x' }) };
          const response = await fetch(http + path, { method, headers });
          // A stream's status is always 200.
          t.match(`${response.status} ${await response.text()}`, /^401 |^200 .*"unauthenticated"/s, route);
        }
      }
    }
  });

  await t.test('malformed and oversized requests are refused with the cause', async (t) => {
    const post = async (body) => {
      const response = await fetch(`${http}/v2/sandboxes`, {
        method: 'POST',
        headers: keyed,
        body,
        duplex: 'half',
      });
      return response.json();
    };
    t.match(await post('{"templateID":'), { code: 400, message: /not JSON/ });
    t.match(await post(Buffer.from('"\xff"', 'latin1')), { code: 400, message: /not JSON/ });
    t.match(await post('{"timeout":"soon"}'), { code: 400, message: /"timeout": expected number/ });
    t.match(await post(`{"metadata":${'['.repeat(2e5)}${']'.repeat(2e5)}}`), {
      code: 400,
      message: /nested/,
    });
    const large = Buffer.alloc(2 ** 20 + 1, ' ');
    t.match(await post(large), { code: 413, message: /limit of 1048576 bytes/ });
    t.match(await post(new Blob([large]).stream()), { code: 413 }, 'with no declared length');

    const head = `HTTP/1.1\r\nhost: x\r\nconnection: close\r\nx-api-key: ${variables.E2B_API_KEY}\r\n`;
    t.match(
      await raw(`POST /sandboxes ${head}content-length: 9999999999\r\n\r\n`),
      /^HTTP\/1.1 413 /,
      'unread',
    );
    t.match(await raw(`GET /sandboxes/%zz ${head}\r\n`), /^HTTP\/1.1 400 .*percent escape/s);
    t.match(await raw(`GET /v2/sandboxes?nextToken=x ${head}\r\n`), /^HTTP\/1.1 400 .*nextToken/s);
    t.match(await raw(`OPTIONS * ${head}\r\n`), /^HTTP\/1.1 400 .*must name a path/s);
    t.match(await raw(`GET / ${head}x: ${'x'.repeat(33 * 1024)}\r\n\r\n`), /^HTTP\/1.1 431 /);
    t.match(
      await raw('GET / HTTP/1.1\r\nhost: x\r\nconnection: upgrade\r\nupgrade: h2c\r\n\r\n'),
      /^HTTP\/1.1 400 /,
    );
    t.match(await raw('hello\r\n\r\n'), /^HTTP\/1.1 400 /);
    t.same(await client.list(), []);
  });

  await t.test("a sandbox's access token opens that sandbox alone", async (t) => {
    const [first, second] = await Promise.all([Sandbox.create(), Sandbox.create()]);
    const files = (box, token) =>
      statusOf('/files?path=/etc/passwd', {
        headers: { 'e2b-sandbox-id': box.sandboxId, 'x-access-token': token },
      });
    const token = first.envdAccessToken;
    t.equal(await files(first, token), 200);
    const altered = (token[0] === 'A' ? 'B' : 'A') + token.slice(1);
    t.same(
      [await files(second, token), await files(first, altered), await files(first, first.trafficAccessToken)],
      [401, 401, 401],
    );
    t.equal(await statusOf('/v2/sandboxes', bearer(token)), 401);
    t.notOk(Buffer.from(token, 'base64url').includes(variables.ROLLBOX_TOKEN));
  });

  await t.test('projects are apart, and a read-only key only reads', async (t) => {
    const keyFor = async (options) => ({ apiKey: apiKeyOf((await client.credentials.issue(options)).token) });
    for (const name of ['red', 'blue']) await client.projects.create(name);
    const [red, blue] = [await keyFor({ project: 'red' }), await keyFor({ project: 'blue' })];
    const box = await Sandbox.create({ ...red, idempotencyKey: 'same' });
    const { snapshotId } = await box.createSnapshot();
    t.same(await Sandbox.list(blue).nextItems(), []);
    t.same(await Sandbox.listSnapshots({ ...blue, name: snapshotId }).nextItems(), []);
    await t.rejects(Sandbox.connect(box.sandboxId, blue), /not found/);
    await t.rejects(Sandbox.create(snapshotId, blue), /404/);
    t.same(
      [await Sandbox.kill(box.sandboxId, blue), await Sandbox.deleteSnapshot(snapshotId, blue)],
      [false, false],
    );
    await t.resolves(
      Sandbox.create({ ...blue, idempotencyKey: 'same', timeoutMs: 60_000 }),
      'keys are apart too',
    );

    const reader = await keyFor({ project: 'red', readOnly: true });
    t.equal((await Sandbox.getInfo(box.sandboxId, reader)).state, 'running');
    for (const call of [Sandbox.kill, Sandbox.pause, Sandbox.connect]) {
      await t.rejects(call.call(Sandbox, box.sandboxId, reader), /denied/, call.name);
    }
    t.equal(await Sandbox.deleteSnapshot(snapshotId, red), true);
  });

  await t.test("a project's quota is E2B's rate limit", async (t) => {
    await client.projects.create('small', { quota: { sandboxes: 1 } });
    const options = {
      apiKey: apiKeyOf((await client.credentials.issue({ project: 'small' })).token),
      retries: 0,
    };
    await Sandbox.create(options);
    await t.rejects(Sandbox.create(options), RateLimitError);
  });

  await t.test('revoking a key ends its requests, its access tokens and its open streams', async (t) => {
    const { token, id } = await client.credentials.issue();
    const apiKey = apiKeyOf(token);
    const box = await Sandbox.create({ apiKey });
    let seen = '';
    const onStdout = (data) => void (seen += data);
    const command = await box.commands.run('echo begun; sleep 3600', {
      background: true,
      timeoutMs: 0,
      onStdout,
    });
    await until('the stream is open', () => seen);
    await client.credentials.revoke(id);
    t.equal(await statusOf(`/fusion/${apiKey}/v1/ping`), 401);
    await t.rejects(command.wait(), /denied|revoked/);
    await t.rejects(box.getInfo(), /Unauthorized/);
    await t.rejects(box.commands.run('true'), /denied|revoked/);
    t.equal(await statusOf('/metrics', bearer(token)), 401);
    t.equal((await Sandbox.getInfo(box.sandboxId)).state, 'running', 'the sandbox runs on');
  });
}
