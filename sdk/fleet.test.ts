// Many steps and sandboxes on a real node, and callers that send nonsense.
import fc from 'fast-check';
import { connect as connectNats } from 'nats';
import t from 'tap';
import { decode, encode } from '../actors/protocol/codec.js';
import { REQUESTS } from '../actors/protocol/operations.js';
import { inboxPrefix, requestSubject } from '../actors/protocol/subjects.js';
import { TestNode, until } from '../scripts/testing/test-node.js';
import { LIMITS } from './index.js';
import { Gate } from './testing/real.js';
import { ending } from './testing/scripted.js';

const node = await TestNode.start(t);
const client = await node.connect();

await t.test('more steps at once than a sandbox takes wait their turn, in call order', async (t) => {
  await using box = await client.sandbox();
  const numbers = Array.from({ length: 300 }, (_, n) => n + 1);
  const gate = new Gate();
  const held = box.shell(gate.wait);
  const queued = Promise.all(numbers.map(() => box.shell('echo $((++N))')));
  await until(
    'the sandbox is full',
    async () => (await client.history(box.name)).steps.length === LIMITS.openSteps,
  );
  await gate.open();
  const [results] = await Promise.all([queued, held]);
  t.same(
    results.map(({ stdout }) => Number(stdout)),
    numbers,
  );
});

await t.test('labels choose what is listed, stopped and deleted, within one project', async (t) => {
  const other = await node.connect({ project: 'other' });
  const labels = { job: `it's "a" %.*` };
  const names = async (options) =>
    (await client.list(options))
      .map(({ name }) => name)
      .sort()
      .join();
  const [a, , bystander, foreign] = await Promise.all([
    client.sandbox({ name: 'a', labels: { ...labels, task: '1' } }),
    client.sandbox({ name: 'b', labels }),
    client.sandbox({ name: 'c', labels: { job: 'another' } }),
    other.sandbox({ name: 'a', labels }),
  ]);
  await until('both are listed', async () => (await names({ labels })) === 'a,b');
  t.equal(await names({ labels: { ...labels, task: '1' } }), 'a');

  await client.stop({ labels });
  await t.rejects(a.exec('true'), { code: 'stopped' });
  await until(
    'both are listed as stopped',
    async () => (await names({ labels, statuses: ['stopped'] })) === 'a,b',
  );
  await client.delete({ labels });
  t.equal(await names({ labels }), '');
  await t.rejects(client.history('a'), { code: 'not-found' });
  t.match([await bystander.exec('true'), await foreign.exec('true')], [{ ok: true }, { ok: true }]);

  await client.delete('c');
  t.same(await client.delete('c'), { deleted: 0 });
  t.match(await client.sandbox({ name: 'c' }), { resumed: false, attempt: 1 });
  await t.rejects(client.stop('nobody'), { code: 'not-found' });
});

await t.test('malformed messages are refused, and harm nothing', async (t) => {
  const box = await client.sandbox({ name: 'bystander' });
  await box.shell('X=unharmed');
  const { url, token, pid } = node.file;
  const nats = await connectNats({ servers: url, token, inboxPrefix: inboxPrefix('default') });
  t.teardown(() => nats.close());
  const step = { name: box.name, id: box.id, key: 'k', action: { kind: 'exec', command: 'true' } };
  const bodies = [
    ...fc.sample(fc.uint8Array({ minLength: 2 }), { seed: 1, numRuns: 20 }),
    new Uint8Array(),
    Buffer.from('{"name":"bystander"}'),
    Buffer.alloc(100_000, 0x91),
    Buffer.from([0xdb, 0xff, 0xff, 0xff, 0xff]),
    encode(step).subarray(0, 30),
    ...[null, [], 7, { ...step, extra: 1 }, { ...step, name: 7 }, { ...step, action: { kind: 'novel' } }].map(
      encode,
    ),
  ];
  const answers = new Set<string>();
  for (const operation of [...Object.keys(REQUESTS), 'novel', 'constructor']) {
    const subject = requestSubject('default', 'any', operation);
    for (const body of bodies) {
      nats.publish(subject, body);
      const { error } = decode((await nats.request(subject, body, { timeout: 120_000 })).data);
      answers.add(`${error?.blame} ${error?.retryable}`);
    }
  }
  t.same([...answers], ['caller false']);
  t.equal((await box.shell('echo $X')).stdout, 'unharmed\n');
  t.equal((await client.history(box.name)).steps.length, 2);
  t.equal(node.file.pid, pid);
});

await t.test(
  "a drained node keeps its sandboxes until it evicts them, as the platform's fault",
  async (t) => {
    const box = await client.sandbox();
    t.ok((await client.drain(box.node)).sandboxes > 0);
    t.ok((await box.exec('true')).ok);
    await client.drain(box.node, { evict: true });
    const error = await until('it is evicted', async () => (await ending(box.exec('true'))).toJSON?.());
    t.match(error, { code: 'evicted', blame: 'platform' });
    await client.drain(box.node, { undo: true });
    t.ok((await (await client.sandbox()).exec('true')).ok);
  },
);
