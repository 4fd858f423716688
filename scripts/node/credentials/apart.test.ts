// Two projects on one node with no configuration, kept apart on every route.
import { randomUUID } from 'node:crypto';
import { readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { connect as connectNats, Events, type NatsConnection } from 'nats';
import t from 'tap';
import { decode, encode } from '../../../actors/protocol/codec.js';
import { parseToken } from '../../../actors/protocol/credentials.js';
import { RIGHTS } from '../../../actors/protocol/rights.js';
import { apiKeyOf } from '../../../sdk/gateway/keys.js';
import { nodeWithOwnStore } from '../../testing/own-store.js';
import { CHECKOUT, until } from '../../testing/test-node.js';

const DENIED = { code: 'denied' };
const MISSING = { code: 'not-found' };

const { node } = await nodeWithOwnStore(t);
await node.up();
const { url, http } = node.file;
const operator = await node.connect();

async function team(name: string) {
  await operator.projects.create(name);
  const issued = await operator.credentials.issue({ project: name });
  return { ...issued, client: await node.connect({ token: issued.token }) };
}
const [red, blue] = await Promise.all([team('red'), team('blue')]);

const labels = { job: 'shared-label' };
const box = await red.client.sandbox({ name: 'rollout', labels });
await box.exec('echo crimson | tee /secret');

/** A stock client that does not reconnect, and what NATS has refused it. */
async function raw(t, token: string) {
  const { id, secret } = parseToken(token)!;
  const inboxPrefix = `rollbox-as-inbox.v1.${id}`;
  const nats = await connectNats({ servers: url, user: id, pass: secret, inboxPrefix, reconnect: false });
  t.teardown(() => nats.close());
  const refused: string[] = [];
  void (async () => {
    for await (const { type, permissionContext } of nats.status())
      if (type === Events.Error && permissionContext) refused.push(permissionContext.subject);
  })();
  const ask = async (project: string, operation: string, body: object) => {
    const subject = `rollbox-as.v1.${id}.${project}.any.${operation}`;
    return decode((await nats.request(subject, encode(body), { timeout: 120_000 })).data);
  };
  return { nats, refused, ask };
}

async function page(token: string) {
  const { printed } = node.launchCli(['ui', '--port', '0', '--json'], { env: { ROLLBOX_TOKEN: token } });
  await until('the page is served', () => printed.stdout.includes('\n'));
  const { url } = JSON.parse(printed.stdout);
  return (path: string, bearer = token) =>
    fetch(`${url}/api/${path}`, { headers: { Authorization: `Bearer ${bearer}` } });
}

/** A running node replaces its files. */
function holds(path: string, text: string): boolean {
  try {
    return statSync(path).isFile() && readFileSync(path).includes(text);
  } catch (error) {
    if (error.code === 'ENOENT') return false;
    throw error;
  }
}

const gateway = (token: string, path: string, method = 'GET', body?: object) =>
  fetch(`${http}${path}`, {
    method,
    headers: { 'X-API-Key': token, 'Content-Type': 'application/json' },
    body: body && JSON.stringify(body),
  });

await t.test("by SDK: another project's sandboxes, calls and trajectories are not there", async (t) => {
  await red.client.call({ language: 'bash', code: 'echo crimson', key: 'graded', parent: 'rollout' });
  const { client } = blue;
  await t.rejects(node.connect({ token: blue.token, project: 'red' }), { ...DENIED, message: /"red"/ });
  await t.rejects(node.connect({ token: blue.token, project: 'default' }), DENIED);
  await t.rejects(node.connect({ token: blue.token.replace('blue', 'red') }), DENIED);
  for (const call of ['attach', 'history', 'trajectory', 'stop', 'pause'])
    await t.rejects(client[call]('rollout'), MISSING, call);
  await t.rejects(client.annotate('rollout', { reward: 0 }), MISSING);
  await t.rejects(client.fault('rollout', 'lost'), MISSING);
  t.same([await client.stop({ labels }), await client.delete('rollout')], [{ stopped: 0 }, { deleted: 0 }]);

  const counts = async ({ client }) => [
    (await client.list()).length,
    (await client.rollouts()).rows.length,
    (await client.jobs()).rows.length,
    Math.min(1, (await client.search({ text: 'crimson' })).rows.length),
    (await client.usage(node.file.node)).sandboxes.length,
    (await client.credentials.list()).filter(({ id }) => id === red.id).length,
  ];
  t.same(await counts(red), [1, 1, 1, 1, 1, 1]);
  t.same(await counts(blue), [0, 0, 0, 0, 0, 0]);

  t.match(await client.call({ language: 'bash', code: 'echo navy', key: 'graded' }), { stdout: 'navy\n' });
  const namesake = await client.sandbox({ name: 'rollout' });
  t.equal((await namesake.exec('cat /secret')).ok, false);
  await client.delete('rollout');
  t.equal((await box.exec('cat /secret')).stdout, 'crimson\n');
});

await t.test('by SDK: nor are its snapshots, even to one who knows their ids and layers', async (t) => {
  const unnamed = await box.snapshot();
  await red.client.images.define({ name: 'red-only', from: unnamed });
  const { id, layers, env, user, workdir } = (await red.client.images.find('red-only'))!;
  const { client } = blue;
  for (const image of [id, 'red-only', '@project/red/red-only', `cache:@project/red/${id}`]) {
    t.equal(await client.images.find(image), null, image);
    await t.rejects(client.sandbox({ image }), {
      ...MISSING,
      message: /^There is no image named "[^"]*"\. "r/,
    });
    await t.rejects(client.sandbox({ layers: [image] }), MISSING);
    await t.rejects(client.call({ language: 'bash', code: 'cat /secret', image }), MISSING);
    await t.rejects(client.images.define({ from: image }), MISSING);
    await t.rejects(client.images.changes('base', image), MISSING);
    t.same(await client.images.remove(image), { removed: false });
  }
  await t.rejects(client.images.define({ name: '@project/red/red-only', from: 'base' }), { code: 'invalid' });
  const restore = { image: { layers, env, user, workdir } };
  t.match(await (await raw(t, blue.token)).ask('blue', 'image-restore', restore), { error: MISSING });
  t.match(await (await raw(t, red.token)).ask('red', 'image-restore', restore), { value: { image: { id } } });
  const names = async (of) => (await of.images.list({ all: true })).map(({ name }) => name);
  t.notOk((await names(client)).some((name) => name === id || name.includes('red')));
  t.ok((await names(red.client)).includes(id));
  t.notOk((await names(operator)).includes('red-only'));

  await t.rejects(client.images.remove('base'), DENIED);
  await red.client.images.define({ name: 'base', from: id });
  t.equal((await red.client.call({ language: 'bash', code: 'cat /secret' })).stdout, 'crimson\n');
  t.equal((await client.call({ language: 'bash', code: 'cat /secret' })).ok, false, 'its "base" is its own');
  t.equal((await names(red.client)).filter((name) => name === 'base').length, 1);
  await red.client.images.remove('base');
});

await t.test(
  'within a project, forks, branches and builds work, and the build cache is its own',
  async (t) => {
    const [child] = await box.fork(1);
    t.equal((await child.exec('cat /secret')).stdout, 'crimson\n');
    const branch = await red.client.branch(child.name);
    t.equal((await branch.exec('cat /secret')).stdout, 'crimson\n');
    await Promise.all([child.stop(), branch.stop()]);

    const dockerfile = { text: 'FROM base\nRUN head -c 16 /dev/urandom > /drawn' };
    const build = async ({ client }) => (await client.images.build({ name: 'built', dockerfile })).id;
    const first = await build(red);
    await operator.images.gc();
    t.equal(await build(red), first);
    t.not(await build(blue), first);
  },
);

await t.test("by raw NATS: nothing but a credential's own requests and replies", async (t) => {
  const { nats, refused, ask } = await raw(t, blue.token);
  const publishes = [
    'rollbox.v1.red.any.stop',
    'rollbox.v1.blue.any.drain',
    `rollbox-as.v1.${red.id}.red.any.stop`,
    `rollbox-as-inbox.v1.${red.id}.x`,
    'rollbox-inbox.v1.red.x',
    'rollbox-journal.v1.sandbox.0.blue.x',
    'rollbox-blob.v1.x',
    'rollbox-cluster.v1.heartbeat',
    'rollbox-cluster.v1.gate',
    '$JS.API.STREAM.MSG.GET.ROLLBOX_SHARD_0',
    '$SYS.REQ.ACCOUNT.PING.CONNZ',
  ];
  const subscriptions = [
    '>',
    'rollbox.v1.>',
    'rollbox-as.v1.>',
    `rollbox-as.v1.${blue.id}.>`,
    'rollbox-as-inbox.v1.*.>',
    `rollbox-as-inbox.v1.${red.id}.>`,
    'rollbox-inbox.v1.blue.>',
    'rollbox-journal.v1.>',
    'rollbox-cluster.v1.>',
    '$JS.>',
  ];
  for (const subject of publishes) nats.publish(subject, encode({}));
  for (const subject of subscriptions) nats.subscribe(subject, { callback: () => {} });
  await ask('blue', 'status', {});
  await until('all are refused', () => refused.length >= publishes.length + subscriptions.length);
  t.same(refused, [...publishes, ...subscriptions]);

  for (const operation of Object.keys(RIGHTS))
    t.match(await ask('red', operation, { name: 'rollout' }), { error: DENIED }, operation);
  await t.rejects(connectNats({ servers: url }), /Authorization/);
  await t.rejects(connectNats({ servers: url, user: blue.id, pass: 'wrong' }), /Authorization/);

  const watcher: NatsConnection = await connectNats({ servers: url, token: node.file.token! });
  t.teardown(() => watcher.close());
  const heard: string[] = [];
  const own = `rollbox-as-inbox.v1.${blue.id}.astray`;
  const elsewhere = [`rollbox-as-inbox.v1.${red.id}.astray`, 'rollbox-inbox.v1.blue.astray', 'astray'];
  for (const reply of [...elsewhere, own])
    watcher.subscribe(reply, { callback: (_error, { subject }) => void heard.push(subject) });
  await watcher.flush();
  for (const reply of [...elsewhere, own])
    nats.publish(`rollbox-as.v1.${blue.id}.blue.any.status`, encode({}), { reply });
  await until('the last is answered', () => heard.includes(own));
  t.same(heard, [own], 'a node replies nowhere else');
});

await t.test("the recipe for a stock client takes a project's token", async (t) => {
  const example = join(CHECKOUT, 'dist/sdk/examples/plain-nats.js');
  const env = { ROLLBOX_URL: url, ROLLBOX_TOKEN: blue.token };
  t.match(await node.launch(process.execPath, [example, 'plain', 'echo navy'], { env }).ended, {
    stdout: 'navy\n',
  });
  t.equal((await blue.client.history('plain')).sandbox.status, 'stopped');
});

await t.test('by gateway', async (t) => {
  const created = await gateway(red.token, '/sandboxes', 'POST', { templateID: 'red-only' });
  const { sandboxID } = await created.json();
  const path = `/sandboxes/${sandboxID}`;
  const listed = async ({ token }) =>
    (await (await gateway(token, '/v2/sandboxes')).text()).includes(sandboxID);
  t.same([await listed(red), await listed(blue)], [true, false]);
  t.equal((await gateway(blue.token, path)).status, 404);
  t.equal((await gateway(blue.token, path, 'DELETE')).status, 404);
  t.equal((await gateway(blue.token, '/sandboxes', 'POST', { templateID: 'red-only' })).status, 404);

  const reader = await red.client.credentials.issue({ readOnly: true });
  t.equal((await gateway(reader.token, path)).status, 200);
  t.match(String((await gateway(reader.token, path, 'DELETE')).status), /^40[13]$/);
  await red.client.credentials.revoke(reader.id);
  t.match(String((await gateway(reader.token, path)).status), /^40[13]$/);
  t.equal((await gateway(red.token, path, 'DELETE')).status, 204);
});

await t.test('by page', async (t) => {
  const reader = await red.client.credentials.issue({ readOnly: true });
  const [reds, blues] = await Promise.all([page(reader.token), page(blue.token)]);
  const step = 'step?name=rollout&attempt=1&step=1';
  for (const path of [step, 'search?text=crimson']) {
    t.match(await (await reds(path)).text(), 'crimson');
    t.notMatch(await (await blues(path)).text(), 'crimson');
    t.equal((await reds(path, blue.token)).status, 401);
  }
  await red.client.credentials.revoke(reader.id);
  t.equal((await reds(step)).status, 403, 'not even what it has in memory');
});

await t.test('a read-only credential reads, and no credential acts on the whole cluster', async (t) => {
  const { token, id } = await red.client.credentials.issue({ readOnly: true });
  const reader = await node.connect({ token });
  const { sandbox } = await reader.history('rollout');
  await t.rejects((await reader.attach('rollout')).exec('true'), { ...DENIED, message: /read-only/ });
  const changes = [
    () => reader.sandbox(),
    () => reader.stop('rollout'),
    () => reader.stop({ labels }),
    () => reader.delete('rollout'),
    () => reader.annotate('rollout', { reward: 1 }),
    () => reader.call({ language: 'bash', code: 'true' }),
    () => reader.images.remove('red-only'),
    () => reader.projects.create('more'),
    () => reader.credentials.issue({ readOnly: true }),
    () => reader.credentials.revoke(red.id),
    () => red.client.drain(node.file.node),
    () => red.client.images.gc({ dryRun: true }),
  ];
  for (const change of changes) await t.rejects(change(), DENIED, String(change));
  const above = await operator.images.define({
    name: 'above',
    from: 'base',
    settings: { workdir: '/above' },
  });
  t.match(await reader.images.find('above'), { id: above.id });
  t.equal(await red.client.images.find(above.id), null, 'looking gives its project nothing to keep');
  const waking = { name: 'rollout', id: sandbox.id, step: 1, wake: true };
  t.match(await (await raw(t, token)).ask('red', 'wait', waking), { error: DENIED });
  // NATS may cut it off before the answer is out.
  t.ok([1, 'denied'].includes(await reader.credentials.revoke(id).catch(({ code }) => code)));
  t.notOk(
    (await red.client.credentials.list()).some((one) => one.id === id),
    'it can give itself up',
  );
});

await t.test('a holder hands on part of what it has, and never more', async (t) => {
  const sub = await red.client.projects.create('interns');
  const issued = await red.client.credentials.issue({
    project: sub.id,
    expiresInMs: 3_600_000,
    label: 'Zoë',
  });
  const intern = await node.connect({ token: issued.token });
  const { token: _token, ...info } = issued;
  t.same(await intern.credentials.self(), { ...info, project: sub.id, issuedBy: red.id, label: 'Zoë' });
  t.equal(await operator.credentials.self(), null);
  for (const project of ['red', 'blue', 'default', 'absent'])
    await t.rejects(intern.credentials.issue({ project }), MISSING, project);
  await t.rejects(intern.credentials.revoke(red.id), MISSING);
  await t.rejects(blue.client.credentials.revoke(issued.id), MISSING);
  await t.rejects(blue.client.credentials.revokeAll('red'), MISSING);
  await t.rejects(intern.credentials.issue({ label: 'a\nb' }), { code: 'invalid' });

  const second = await intern.credentials.issue();
  t.equal(second.expiresAtMs, issued.expiresAtMs);
  await t.rejects((await node.connect({ token: second.token })).credentials.revoke(issued.id), DENIED);

  await intern.sandbox({ name: 'below', image: 'red-only' });
  await t.rejects(intern.history('rollout'), MISSING);
  const above = await node.connect({ token: red.token, project: sub.id });
  t.same(await above.stop('below'), { stopped: 1 });

  const { nats } = await raw(t, second.token);
  await red.client.projects.delete(sub.id);
  await red.client.projects.create('interns');
  await t.rejects(intern.list(), DENIED, 'a project of the same name does not revive them');
  await nats.closed();
  t.same(await red.client.credentials.list({ project: sub.id }), []);
});

await t.test(
  'a revoked credential stops at once, on open connections, with all that it issued',
  async (t) => {
    const first = await red.client.credentials.issue();
    const worker = await node.connect({ token: first.token });
    const second = await worker.credentials.issue();
    const [helper, { nats }] = await Promise.all([
      node.connect({ token: second.token }),
      raw(t, second.token),
    ]);
    const waiting = await (await worker.attach('rollout')).spawn('cat', { keepStdinOpen: true });
    const interrupted = t.rejects(waiting.wait(), DENIED, 'a request that was being held');

    t.equal(await red.client.credentials.revoke(first.id), 2);
    for (const client of [worker, helper]) await t.rejects(client.list(), DENIED);
    await Promise.all([interrupted, nats.closed()]);
    await t.rejects(node.connect({ token: first.token }), { ...DENIED, message: /revoked/ });
    t.equal((await box.exec('cat /secret')).stdout, 'crimson\n', 'its sandboxes, and other holders, go on');
  },
);

await t.test('the command line issues, lists and revokes, and the cluster keeps no secret', async (t) => {
  const env = { ROLLBOX_TOKEN: blue.token };
  const label = randomUUID();
  const token = (
    await node.succeed(['credential', 'issue', '--read-only', '--label', label], { env })
  ).trim();
  const { id, secret } = parseToken(token)!;
  t.match(
    await node.succeed(['credential', 'ls'], { env }),
    new RegExp(`${id} +blue +read +${blue.id} .*${label}`),
  );

  const printed = await node.succeed(['env', '--json'], { env: { ROLLBOX_TOKEN: token } });
  const { ROLLBOX_TOKEN, E2B_API_KEY, ROLLBOX_METRICS_TOKEN } = JSON.parse(printed);
  t.same([ROLLBOX_TOKEN, E2B_API_KEY, ROLLBOX_METRICS_TOKEN], [token, apiKeyOf(token), undefined]);
  for (const form of [node.file.token, apiKeyOf(node.file.token)]) t.notOk(printed.includes(form));

  const holding = (text: string): string[] =>
    readdirSync(node.home)
      .flatMap((name) =>
        name === 'nats'
          ? readdirSync(join(node.home, name), { recursive: true }).map((inner) => join(name, inner))
          : name,
      )
      .filter((name) => holds(join(node.home, name), text));
  await until('the journal has the record on disk', () => holding(label).length > 0);
  t.same(holding(secret), []);
  t.equal(await node.succeed(['credential', 'revoke', '--project', 'blue']), 'Revoked 2 credentials.\n');
});
