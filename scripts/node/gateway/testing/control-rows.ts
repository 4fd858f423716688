// E2B's own JavaScript client against a real node. Our SDK looks on, to see what really happened.
import { AuthenticationError, Sandbox, SandboxNotFoundError } from 'e2b';
import type { Test } from 'tap';
import { until } from '../../../testing/test-node.js';
import { client, http, servicePort, variables } from './shared-node.js';

const HOUR_MS = 3_600_000;

const run = async ({ sandboxId }, script: string) =>
  (await (await client.attach(sandboxId)).exec(script)).stdout;
const statusOf = async ({ sandboxId }) => (await client.info(sandboxId)).status;
const ids = (rows) => rows.map(({ sandboxId }) => sandboxId);
const listed = async (query, more = {}) => ids(await Sandbox.list({ query, ...more }).nextItems());
const hoursLeft = async (box) => Math.round(((await box.getInfo()).endAt - Date.now()) / HOUR_MS);
const sleeper = async ({ sandboxId }) => (await client.attach(sandboxId)).spawn(['sleep', '3600']);

export async function controlRows(t: Test): Promise<void> {
  await t.test('create, getInfo and kill', async (t) => {
    const metadata = { job: 'run7', 'a.b': '', 'rollbox:memoryMb': '256' };
    const box = await Sandbox.create({ metadata, envs: { GREETING: 'hello' }, timeoutMs: 24 * HOUR_MS });
    const info = await box.getInfo();
    t.match(info, {
      sandboxId: box.sandboxId,
      templateId: 'base',
      state: 'running',
      cpuCount: 1,
      memoryMB: 256,
    });
    t.same([info.metadata, info.lifecycle], [metadata, { onTimeout: 'kill', autoResume: false }]);
    t.equal(await hoursLeft(box), 24);
    t.equal(await run(box, 'echo $GREETING'), 'hello\n');
    t.match(await client.list({ labels: { job: 'run7' } }), [{ name: box.sandboxId }]);

    t.same([await box.kill(), await box.kill(), await Sandbox.kill('nobody')], [true, false, false]);
    t.equal(await statusOf(box), 'stopped');
    const calls = [box.getInfo, box.connect, box.pause, box.getMetrics, box.createSnapshot, box.fork];
    for (const call of calls) await t.rejects(call.call(box), SandboxNotFoundError, call.name);
  });

  await t.test('list filters and pages, and leaves out what E2B did not make', async (t) => {
    const metadata = { 'the key': 'a b&c=100%é' };
    await client.sandbox({ labels: metadata });
    const boxes = [];
    for (const index of ['0', '1', '2'])
      boxes.push(await Sandbox.create({ metadata: { ...metadata, index } }));
    await boxes[1].pause();
    t.same(await listed({ metadata }), ids(boxes).toReversed());
    t.same(await listed({ metadata: { ...metadata, index: '2' } }), ids([boxes[2]]));
    t.same(await listed({ metadata, state: ['paused'] }), ids([boxes[1]]));
    t.same(await listed({ metadata, startedAfter: (await boxes[2].getInfo()).startedAt }), ids([boxes[2]]));
    t.same(await listed({ metadata, template: 'base' }, { order: 'asc' }), ids(boxes));
    t.same(await listed({ metadata, template: 'bas' }), []);

    const pages = Sandbox.list({ query: { metadata }, limit: 2 });
    t.same(ids(await pages.nextItems()), ids([boxes[2], boxes[1]]));
    await boxes[2].kill();
    t.same([ids(await pages.nextItems()), pages.hasNext], [ids([boxes[0]]), false]);
    const rising = Sandbox.list({ query: { metadata }, limit: 1, order: 'asc' });
    const found = [await rising.nextItems(), await rising.nextItems()];
    t.same([ids(found.flat()), rising.hasNext], [ids(boxes.slice(0, 2)), false]);
  });

  await t.test('setTimeout moves the end either way, and connect only later', async (t) => {
    const box = await Sandbox.create();
    await box.setTimeout(3 * HOUR_MS);
    await Sandbox.connect(box.sandboxId, { timeoutMs: HOUR_MS });
    t.equal(await hoursLeft(box), 3);
    await box.connect({ timeoutMs: 5 * HOUR_MS });
    t.equal(await hoursLeft(box), 5);
    await box.setTimeout(0);
    await until('it has expired', async () => (await statusOf(box)) === 'expired');

    const native = await client.sandbox({ name: 'run7/native' });
    await Sandbox.connect(native.name);
    t.equal((await client.info(native.name)).deadline, null, 'looking in sets no time-out');
  });

  await t.test('pause and connect keep processes, unless told not to', async (t) => {
    const box = await Sandbox.create();
    const process = await sleeper(box);
    t.same([await box.pause(), await box.betaPause()], [true, false]);
    t.equal((await box.getInfo()).state, 'paused');
    await t.rejects(box.fork(), /409.*is paused/);
    await box.connect({ timeoutMs: 2 * HOUR_MS });
    t.same([await statusOf(box), await hoursLeft(box)], ['running', 2]);
    t.match(await run(box, 'cat /proc/[0-9]*/comm'), /^sleep$/m);

    await box.pause();
    await box.connect({ onResume: 'reboot' });
    t.match(await process.wait(), { signal: 'SIGKILL' });
    const second = await sleeper(box);
    await box.pause({ mode: 'filesystem' });
    await box.connect();
    t.match(await second.wait(), { signal: 'SIGKILL' });
  });

  await t.test('a time-out pauses, and only auto-resume lets traffic wake', async (t) => {
    const boxes = await Promise.all(
      [true, false].map((autoResume) =>
        Sandbox.create({ timeoutMs: 1000, lifecycle: { onTimeout: 'pause', autoResume } }),
      ),
    );
    for (const box of boxes) await until('it has paused', async () => (await statusOf(box)) === 'paused');
    t.same((await boxes[0].getInfo()).lifecycle, { onTimeout: 'pause', autoResume: true });
    t.equal((await boxes[0].commands.run('echo awake')).stdout, 'awake\n');
    await t.rejects(boxes[1].commands.run('true'), /paused/);
    t.equal(await statusOf(boxes[1]), 'paused');
    t.equal((await client.info(boxes[0].sandboxId)).deadline.inMs, 300_000);
  });

  await t.test('snapshots and forks', async (t) => {
    const box = await Sandbox.create({ envs: { KEPT: 'yes' }, metadata: { 'rollbox:memoryMb': '300' } });
    await run(box, 'echo before > /tmp/f');
    // The layer store outlives this test.
    const name = `snapshot-${box.sandboxId}`;
    const named = await box.createSnapshot({ name });
    t.same(named, { snapshotId: `${name}:default`, names: [`${name}:default`] });
    const unnamed = await box.createSnapshot({ mode: 'filesystem' });
    const children = await box.fork({ count: 2, timeoutMs: 2 * HOUR_MS });
    await run(box, 'echo after > /tmp/f');
    for (const child of [...children, await Sandbox.create(name), await Sandbox.create(unnamed.snapshotId)]) {
      t.equal(await run(child, 'echo $KEPT; cat /tmp/f'), 'yes\nbefore\n');
      t.equal((await child.getInfo()).memoryMB, 300);
    }
    t.equal(await hoursLeft(children[1]), 2);
    t.same(await box.listSnapshots().nextItems(), [unnamed, named]);
    t.same(await Sandbox.listSnapshots({ name }).nextItems(), [named]);
    t.same(await children[0].listSnapshots().nextItems(), []);
    for (const { snapshotId } of [named, unnamed]) {
      t.same(
        [await Sandbox.deleteSnapshot(snapshotId), await Sandbox.deleteSnapshot(snapshotId)],
        [true, false],
      );
    }
    await t.rejects(Sandbox.create(name), /404/);
  });

  await t.test('metrics', async (t) => {
    const box = await Sandbox.create({ metadata: { 'rollbox:memoryMb': '256' } });
    await run(box, 'head -c 8M /dev/urandom > ~/big');
    await (await client.attach(box.sandboxId)).spawn('while :; do :; done');
    const sample = await until('the loop is seen', async () =>
      (await box.getMetrics({ end: new Date(Date.now() + HOUR_MS) })).find(
        ({ cpuUsedPct }) => cpuUsedPct > 0,
      ),
    );
    t.match(sample, { cpuCount: 1, memTotal: 256 * 2 ** 20 });
    t.ok(sample.memUsed > 0 && sample.memUsed < sample.memTotal);
    t.ok(sample.diskUsed >= 8 * 2 ** 20 && sample.diskUsed < sample.diskTotal);
    t.same(await box.getMetrics({ end: new Date(0.5e12) }), []);
    await box.kill();
  });

  await t.test('an Idempotency-Key makes one sandbox', async (t) => {
    const options = { idempotencyKey: 'once', metadata: { made: 'once' } };
    const raced = await Promise.allSettled([1, 2, 3].map(() => Sandbox.create(options)));
    const { sandboxId } = await Sandbox.create(options);
    for (const { value, reason } of raced)
      t.match(value?.sandboxId ?? reason.message, new RegExp(`${sandboxId}|under way`));
    t.same(await listed({ metadata: options.metadata }), [sandboxId]);
    await t.rejects(Sandbox.create({ ...options, timeoutMs: 5000 }), /409.*another request/);
  });

  await t.test('the network is only what is named', async (t) => {
    const box = await Sandbox.create({ allowInternetAccess: true });
    t.match(await box.getInfo(), { allowInternetAccess: false, network: { denyOut: ['0.0.0.0/0'] } });
    t.equal((await client.info(box.sandboxId)).network, null);
    await box.updateNetwork({ allowOut: ['192.0.2.0/24', '*.example.test'], denyOut: ['0.0.0.0/0'] });
    t.same((await client.info(box.sandboxId)).network.allow, ['192.0.2.0/24', '*.example.test']);
    t.same((await box.getInfo()).network.allowOut, ['192.0.2.0/24', '*.example.test']);
    const fetching = `exec 3<> /dev/tcp/model.rollbox.internal/${servicePort} && printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&3 && cat <&3`;
    await box.updateNetwork({ allowOut: ['model'] });
    t.match((await box.commands.run(fetching)).stdout, /served$/);
    await box.updateNetwork({});
    await t.rejects(box.commands.run(fetching), { exitCode: 1 });
    t.same((await client.info(box.sandboxId)).network.allow, []);
    await t.rejects(box.updateNetwork({ allowOut: ['https://example.test'] }), /400.*is a URL/);
  });

  await t.test("refusals come in E2B's form, and make nothing", async (t) => {
    const before = (await client.list()).length;
    await t.rejects(Sandbox.create({ apiKey: 'e2b_00' }), AuthenticationError);
    await t.rejects(Sandbox.create('no-such-template'), /404.*no-such-template/);
    await t.rejects(Sandbox.create({ volumeMounts: { '/data': 'volume' } }), /501.*volumeMounts/);
    await t.rejects(
      Sandbox.create({ network: { egressProxy: { address: 'proxy.test:1' } } }),
      /501.*egressProxy/,
    );
    await t.rejects(Sandbox.create({ network: { allowPublicTraffic: true } }), /501.*allowPublicTraffic/);
    await t.rejects(Sandbox.create({ metadata: { 'rollbox:api': 'x' } }), /400.*unknown field "api"/);
    await t.rejects(Sandbox.create({ timeoutMs: 31 * 24 * HOUR_MS }), /400.*timeout/);
    const response = await fetch(`${http}/volumes`, { headers: { 'x-api-key': variables.E2B_API_KEY } });
    t.same(await response.json(), { code: 501, message: 'Rollbox does not support GET /volumes.' });
    t.equal((await client.list()).length, before);
  });

  await t.test('a lost sandbox is blamed on the platform', async (t) => {
    const box = await Sandbox.create();
    await client.fault(box.sandboxId, 'lost');
    await t.rejects(box.commands.run('true'), /\[rollbox: lost, blame platform\]/);
    const response = await fetch(`${http}/sandboxes/${box.sandboxId}`, {
      headers: { 'x-api-key': variables.E2B_API_KEY },
    });
    t.same([response.status, response.headers.get('rollbox-blame')], [404, 'platform']);
  });
}
