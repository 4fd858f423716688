import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { jetstream, jetstreamManager } from '@nats-io/jetstream';
import { connect } from '@nats-io/transport-node';
import t from 'tap';
import { decode, encode } from '../actors/protocol/codec.js';
import { SETUP_STREAM, SETUP_SUBJECT } from './jetstream/layout.js';
import { checkServer } from './jetstream/setup.js';
import { CLUSTER_VERSION_MIN, isAtLeast } from './nats/version.js';
import { ensureServer } from './server/index.js';
import { findServerProgram, versionOf } from './server/process.js';
import { reasonOf } from './testing/bus-contract.js';
import { freePorts, planCluster } from './testing/cluster.js';
import { fullStoreLosesNothing } from './testing/full-store.js';
import { allPages, appendAll, bytes, freshKey, readTexts, text } from './testing/samples.js';
import { openStore, serverFolder, startServer, until } from './testing/servers.js';

const MiB = 2 ** 20;

/** A stock client, to see the streams as an operator would. */
async function observe(t, { url, token }) {
  const connection = await connect({ servers: url, token });
  t.teardown(() => connection.close());
  const manager = await jetstreamManager(connection);
  const limits = async () => (await manager.streams.list().next()).map(({ config }) => config.max_bytes);
  return { connection, manager, totalBytes: async () => (await limits()).reduce((sum, each) => sum + each) };
}

/** An operator's own server. */
async function configuredServer(t, config: string): Promise<{ url: string }> {
  const folder = serverFolder(t);
  const [port] = await freePorts(1);
  writeFileSync(join(folder, 'own.conf'), `listen: "127.0.0.1:${port}"\n${config}`);
  const child = spawn(findServerProgram()!, ['-c', 'own.conf'], { cwd: folder, stdio: 'ignore' });
  t.teardown(() => child.kill('SIGKILL') && once(child, 'exit'));
  return { url: `nats://127.0.0.1:${port}` };
}

await t.test(
  'racing nodes agree on one cluster, sized by the store, and a later one cannot differ',
  async (t) => {
    const server = await startServer(t);
    const stores = await Promise.all([1, 2, 3, 4].map(() => openStore(t, server)));
    t.equal(new Set(stores.map(({ clusterId }) => clusterId)).size, 1);
    t.same(
      stores.map(({ journal }) => journal.shardCount),
      [4, 4, 4, 4],
    );
    const { storeBytes } = JSON.parse(readFileSync(join(server.folder, 'server.json'), 'utf8'));
    const share = (await (await observe(t, server)).totalBytes()) / storeBytes;
    t.ok(share > 0.75 && share < 0.9, `the streams take ${share} of the store`);
    await t.rejects(openStore(t, server, { shardCount: 8 }), {
      code: 'invalid',
      message: /shard count of 4.* 8/,
    });
    t.not((await openStore(t, await startServer(t))).clusterId, stores[0].clusterId);
  },
);

await t.test("racing nodes add one secret to an older release's set-up record", async (t) => {
  const server = await startServer(t);
  const { clusterId, secret } = await openStore(t, server);
  const { connection, manager } = await observe(t, server);
  const { data } = await manager.streams.getMessage(SETUP_STREAM, { last_by_subj: SETUP_SUBJECT });
  const { secret: _, ...older } = decode(data);
  await jetstream(connection).publish(SETUP_SUBJECT, encode(older));
  const stores = await Promise.all([1, 2, 3].map(() => openStore(t, server)));
  t.match(stores[0].secret, /^[0-9a-f]{64}$/);
  t.not(stores[0].secret, secret);
  for (const store of stores) t.has(store, { clusterId, secret: stores[0].secret });
});

await t.test('the size limit grows on request, and never shrinks', async (t) => {
  const server = await startServer(t);
  const { totalBytes } = await observe(t, server);
  const totals = [];
  for (const bytesMax of [160 * MiB, 320 * MiB, undefined, MiB]) {
    await openStore(t, server, { bytesMax });
    totals.push(Math.round((await totalBytes()) / MiB));
  }
  t.same(totals, [160, 320, 320, 320]);
  await t.rejects(openStore(t, server, { bytesMax: 2 ** 52 }), {
    code: 'invalid',
    message: /too little room/,
  });
});

await t.test('a store in the first format opens', async (t) => {
  const server = await startServer(t);
  const { connection, manager } = await observe(t, server);
  const record =
    '85a6666f726d617401a9636c75737465724964a3616263aa7368617264436f756e7402a87265706c6963617301a862797465734d6178ce01000000';
  const stored = [
    ['ROLLBOX_SETUP', 'rollbox-setup.v1', 'rollbox-setup.v1', Buffer.from(record, 'hex')],
    ['ROLLBOX_SHARD_1', 'rollbox-journal.v1.sandbox.1.>', 'rollbox-journal.v1.sandbox.1.p.ab', 'entry'],
    ['ROLLBOX_NODES', 'rollbox-journal.v1.node.*', 'rollbox-journal.v1.node.n1', 'entry'],
    ['ROLLBOX_BLOBS', 'rollbox-blob.v1.>', 'rollbox-blob.v1.sandbox.1.p.ab.box.out.0', 'chunk'],
  ] as const;
  for (const [name, pattern, subject, data] of stored) {
    await manager.streams.add({ name, subjects: [pattern] });
    await jetstream(connection).publish(subject, data);
  }
  const { clusterId, journal, blobs } = await openStore(t, server);
  const key = 'sandbox.1.p.ab';
  t.same(
    [clusterId, journal.shardCount, await readTexts(journal, key), await journal.nodes()],
    ['abc', 2, ['entry'], ['n1']],
  );
  t.equal(text((await blobs.get({ key, sandboxId: 'box', blob: 'out', index: 0 }))!), 'chunk');
});

await t.test('a full store refuses, and loses nothing', async (t) => {
  await fullStoreLosesNothing(t, await openStore(t, await startServer(t), { bytesMax: 2 * MiB }));
});

await t.test('short reads make no consumer, and long ones leave none', async (t) => {
  const server = await startServer(t);
  const { journal } = await openStore(t, server);
  const { connection, manager } = await observe(t, server);
  const created = connection.subscribe('$JS.API.CONSUMER.CREATE.>', { callback() {} });
  const [short, long] = [freshKey(), freshKey()];
  await appendAll(journal, short, Array(20).fill('x'));
  await appendAll(journal, long, Array(2000).fill('x'));
  const counts = [];
  for (const key of [freshKey(), short, long]) {
    const { length } = await journal.read(key, 0);
    await connection.flush();
    counts.push([length, created.getReceived()]);
  }
  t.same(counts, [
    [0, 0],
    [20, 0],
    [2000, 1],
  ]);
  const [scanned, beside] = await Promise.all([journal.scan(0, 0), journal.read(short, 0)]);
  await connection.flush();
  t.same(
    [scanned.length, beside.length, created.getReceived()],
    [2020, 20, 3],
    'beside a scan, a short one does',
  );
  t.equal((await manager.streams.info('ROLLBOX_SHARD_0')).state.consumer_count, 0);

  await appendAll(journal, long, Array(20).fill(Buffer.alloc(MiB / 2)), (await journal.last(long))!.sequence);
  t.ok((await journal.read(long, 0)).length < 2020, 'a page is bounded');
  t.equal((await allPages((after) => journal.read(long, after))).length, 2020);
});

await t.test('no key, id or sequence reaches beyond its own subject', async (t) => {
  const { journal, blobs } = await openStore(t, await startServer(t));
  const key = freshKey();
  await appendAll(journal, key, ['kept']);
  for (const bad of ['', 'sandbox.0.>', 'sandbox.0.*.*', 'node.a b', 'node.a\r\nPING']) {
    await t.rejects(journal.purge(bad, 99), /is no journal key/);
  }
  await t.rejects(blobs.purge(key, '*'), /is no sandbox id/);
  for (const bad of [undefined, NaN, -1, 1n]) {
    await t.rejects(journal.append(key, bytes('x'), bad), /is no journal sequence/);
    await t.rejects(journal.purge(key, bad), /is no journal sequence/);
  }
  t.same(await readTexts(journal, key), ['kept']);
});

await t.test(
  'a dead server fails requests without their time-out, and everything works after its restart',
  async (t) => {
    const server = await startServer(t);
    const { journal, bus, close } = await openStore(t, server);
    const key = freshKey();
    const [head] = await appendAll(journal, key, ['before']);
    bus.subscribe('echo', ({ replyTo, data }) => bus.publish(replyTo!, data));
    bus.subscribe('kill', () => process.kill(server.pid, 'SIGKILL'));
    t.equal(await reasonOf(bus.request('kill', bytes(''), 3_600_000)), 'disconnected');
    t.equal(await reasonOf(journal.append(key, bytes('lost'), head)), 'disconnected');
    bus.publish('echo', bytes('into the void'));

    await ensureServer(server);
    t.equal(text(await until('the bus is back', () => bus.request('echo', bytes('hello'), 1000))), 'hello');
    await appendAll(journal, key, ['after'], head);
    t.same(await readTexts(journal, key), ['before', 'after']);
    await close();
    t.equal(await reasonOf(bus.request('echo', bytes(''), 3_600_000)), 'disconnected');
  },
);

await t.test('a handler that throws, or a message that is too large, harms nothing else', async (t) => {
  const { bus } = await openStore(t, await startServer(t));
  bus.subscribe('echo', () => {
    throw new Error('a bug');
  });
  bus.subscribe('echo', ({ replyTo, data }) => bus.publish(replyTo!, data));
  bus.publish('echo', Buffer.alloc(2 * MiB));
  t.equal(await reasonOf(bus.request('echo', Buffer.alloc(2 * MiB), 60_000)), 'denied');
  t.equal(text(await bus.request('echo', bytes('still here'), 60_000)), 'still here');
});

await t.test('bad settings are named', async (t) => {
  const server = await startServer(t);
  const [unused] = await freePorts(1);
  const cases = [
    [{ token: 'wrong', connectWaitMs: 3_600_000 }, 'denied', /refused the credentials/],
    [{ token: undefined, connectWaitMs: 3_600_000 }, 'denied', /refused the credentials/],
    [{ url: `nats://127.0.0.1:${unused}`, connectWaitMs: 0 }, 'unavailable', /Cannot connect.*refused/],
    [{ tls: true, connectWaitMs: 3_600_000 }, 'unavailable', /TLS/],
    [{ url: 'http://127.0.0.1' }, 'invalid', /nats:\/\/HOST:PORT/],
    [{ url: 'nats://me:secret@127.0.0.1' }, 'invalid', /^(?!.*secret).*credential/],
    [{ credsFile: join(server.folder, 'absent') }, 'invalid', /credentials file/],
    [{ shardCount: 0 }, 'invalid', /shardCount/],
  ] as const;
  for (const [settings, code, message] of cases)
    await t.rejects(openStore(t, server, settings), { code, message });
  await t.rejects(openStore(t, server, { replicas: 3 }), /unsafe in a cluster|stands alone/);
});

await t.test('an operator’s server needs JetStream, and a user with a node’s rights', async (t) => {
  const patient = { connectWaitMs: 120_000 };
  await t.rejects(openStore(t, await configuredServer(t, ''), patient), { message: /JetStream is off/ });
  const server = await configuredServer(
    t,
    `jetstream { store_dir: ".", max_file_store: 1GB }
     accounts { A { jetstream { max_file: 500MB }, users: [
       { user: node, password: p }, { user: worker, password: p, permissions { publish: "rollbox.v1.>" } }
     ] } }`,
  );
  await t.rejects(openStore(t, server, { ...patient, user: 'worker', password: 'p' }), {
    code: 'denied',
    message: /act as a node/,
  });
  const { journal } = await openStore(t, server, { user: 'node', password: 'p' });
  await t.resolves(appendAll(journal, freshKey(), ['fits the account']));
});

await t.test('servers that are unsafe in a cluster are refused there only', async (t) => {
  for (const version of ['2.9.10', '2.10.22', '2.10.9', 'unknown']) {
    t.throws(() => checkServer(version, true, 1), /unsafe in a cluster.*2\.10\.23/);
    t.throws(() => checkServer(version, false, 3), /unsafe in a cluster/);
  }
  for (const version of ['2.10.23', '2.11.0-dev', '3.0.0'])
    t.doesNotThrow(() => checkServer(version, true, 3));
  t.doesNotThrow(() => checkServer('2.9.10', false, 1));
  t.throws(() => checkServer('2.8.4', false, 1), /too old/);
});

const systemIsSafe = isAtLeast(await versionOf(findServerProgram()!), CLUSTER_VERSION_MIN);
const skip = systemIsSafe && 'this system has no nats-server that is unsafe in a cluster';
await t.test('a real member of an unsafe cluster is refused, even for one replica', { skip }, async (t) => {
  const [member] = await planCluster(t, findServerProgram()!);
  await member.start();
  await t.rejects(openStore(t, member, { replicas: 1 }), {
    code: 'unsupported',
    message: /unsafe in a cluster/,
  });
});

await t.test("a store from before projects gains their subject, and keeps the nodes' journals", async (t) => {
  const server = await startServer(t);
  await (await openStore(t, server)).journal.append('node.n1', bytes('old'), 0);
  const { manager } = await observe(t, server);
  await manager.streams.update('ROLLBOX_NODES', { subjects: ['rollbox-journal.v1.node.*'] });
  const { journal } = await openStore(t, server);
  t.type(await journal.append('project.tree', bytes('new'), 0), 'number');
  t.same(await journal.nodes(), ['n1']);
});
