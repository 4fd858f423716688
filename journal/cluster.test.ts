import { fileURLToPath } from 'node:url';
import { jetstreamManager } from '@nats-io/jetstream';
import { connect } from '@nats-io/transport-node';
import t from 'tap';
import { SILENT } from '../actors/ports/world.js';
import { clusterServerPath } from '../scripts/setup/nats.js';
import { shardStream } from './jetstream/layout.js';
import { planCluster } from './testing/cluster.js';
import { blobsContract, busContract, journalContract } from './testing/contract.js';
import { fullStoreLosesNothing } from './testing/full-store.js';
import { appendAll, bytes, freshKey, readTexts } from './testing/samples.js';
import { openStore, startServer, until } from './testing/servers.js';

const program = await clusterServerPath(
  process.env.ROLLBOX_STORE ?? fileURLToPath(new URL('../../.cache/store', import.meta.url)),
);
const members = await planCluster(t, program);
const layout = { shardCount: 2, bytesMax: 64 * 2 ** 20 };

await members[0].start();
const warnings: string[] = [];
const logger = { ...SILENT, warn: (_facts, message) => warnings.push(message) };
const early = openStore(t, members[0], { ...layout, logger });
await until('the first node says that it waits', () => warnings.some((text) => text.includes('a leader')));
await Promise.all(members.slice(1).map((member) => member.start()));
const stores = await Promise.all([early, ...members.slice(1).map((member) => openStore(t, member, layout))]);

// A server learns of a new leader's subjects a moment after the election.
for (const { journal, blobs } of stores) {
  for (const key of [() => freshKey(0), () => freshKey(1), () => `node.${freshKey().slice(-8)}`]) {
    await until('every server reaches every stream', () => appendAll(journal, key(), ['warm']));
  }
  const chunk = { key: freshKey(), sandboxId: 'box', blob: 'b', index: 0 };
  await until('and the blobs', () => blobs.put(chunk, bytes('warm')).then(() => true));
}

const observer = await connect({ servers: members.map(({ url }) => url), maxReconnectAttempts: -1 });
t.teardown(() => observer.close());
const { streams } = await jetstreamManager(observer, { checkAPI: false });

await t.test(
  'nodes that start together, before there is a leader, set up one replicated cluster',
  async (t) => {
    t.equal(new Set(stores.map(({ clusterId }) => clusterId)).size, 1);
    t.equal((await streams.info(shardStream(0))).config.num_replicas, 3);
    await t.rejects(openStore(t, members[0], { replicas: 1 }), {
      code: 'invalid',
      message: /replica count of 3/,
    });
  },
);

await t.test('journal', (t) => journalContract(t, () => stores[0].journal));
await t.test('blobs', (t) => blobsContract(t, () => stores[1].blobs));
await t.test('bus', (t) => busContract(t, () => stores[2].bus));

await t.test(
  'of appends that race through three servers, exactly one wins, and all read it at once',
  async (t) => {
    const key = freshKey();
    const winners: string[] = [];
    for (let round = 0, head = 0; round < 50; round++) {
      const results = await Promise.all(
        stores.map(({ journal }, at) => journal.append(key, bytes(`${round}/${at}`), head)),
      );
      const won = results.filter((result) => result !== 'conflict');
      if (won.length !== 1) return t.fail(`round ${round} had ${won.length} winners`);
      head = won[0];
      winners.push(`${round}/${results.indexOf(head)}`);
      t.same(await readTexts(stores[round % 3].journal, key), winners);
    }
  },
);

await t.test('what was acknowledged outlives the stream’s leader', async (t) => {
  const key = freshKey();
  const values = Array.from({ length: 20 }, (_, at) => String(at));
  const sequences = await appendAll(stores[0].journal, key, values);
  const leader = await until(
    'there is a leader',
    async () => (await streams.info(shardStream(0))).cluster?.leader,
  );
  await members.find(({ name }) => name === leader)!.kill();
  for (const { journal } of stores) {
    t.same(await until('this node reads again', () => readTexts(journal, key)), values);
  }
  await until('an append is answered', () =>
    stores[0].journal.append(key, bytes('after'), sequences.at(-1)!),
  );
  const all = await until('it can be read', async () => {
    const texts = await readTexts(stores[1].journal, key);
    return texts.length > values.length ? texts : null;
  });
  t.same(all, [...values, 'after']);
});

await t.test('a full store on this newer server loses nothing', async (t) => {
  await fullStoreLosesNothing(
    t,
    await openStore(t, await startServer(t, { program }), { bytesMax: 2 ** 21 }),
  );
});
