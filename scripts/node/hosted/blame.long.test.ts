import t from 'tap';
import { HOSTED } from '../../../sdk/client/hosted-options.js';
import type { HostOptions } from '../../../sdk/index.js';
import { packHostedClient } from '../../setup/python.js';
import { gate, openGate, untilHeld, untilHistory } from '../../testing/gates.js';
import { CHECKOUT, TestNode, until } from '../../testing/test-node.js';
import { loop } from './testing/loop.js';

await packHostedClient(CHECKOUT);
const node = await TestNode.start(t);
const client = await node.connect();

await t.test('each failure has its own blame', async (t) => {
  const hang = "client.sandbox('task').exec('sleep 1000')";
  const cases: [string, object, Partial<HostOptions>?][] = [
    ['1 / 0', { code: 'loop-failed', blame: 'caller', details: { log: /agent\.py", line 3/ } }],
    ['os._exit(0)', { code: 'loop-failed', message: /before it returned/ }],
    ['return {1}', { code: 'loop-failed', message: /not JSON/ }],
    ['time.sleep(1000)', { code: 'loop-failed', message: /out of time/ }, { timeoutMs: 50 }],
    ['b"x" * (400 << 20)', { code: 'loop-failed', message: /memory/ }, { memoryMb: 128 }],
    ["client.sandbox(image='absent')", { code: 'not-found', blame: 'caller' }],
    ["client.sandbox().files.read('/absent')", { code: 'file-not-found', blame: 'workload' }],
  ];
  for (const [body, expected, more] of cases) {
    await t.rejects((await client.host(loop(body, body, more))).wait(), expected, body);
  }

  const first = await client.host(loop('unlucky', hang));
  const task = await node.connect({ project: first.project });
  await untilHistory(task, 'task', ({ steps }) => steps.length > 0);
  await task.fault('task', 'lost');
  await t.rejects(first.wait(), { blame: 'platform' }, "the task's sandbox is lost");
  t.match(await node.succeed(['replay', 'unlucky']), /The platform failed[^]*was a hosted loop/);
  t.match(await node.succeed(['replay', '1 / 0']), /error of its own[^]*"loop-failed"/);

  const second = await client.host(loop('unlucky', hang, { ifExists: 'restart' }));
  await untilHistory(
    await node.connect({ project: second.project }),
    'task',
    ({ steps }) => steps.length > 0,
  );
  await client.fault('unlucky', 'lost');
  await t.rejects(second.wait(), { blame: 'platform' }, 'the host is lost');
  await t.rejects((await client.host({ name: 'unlucky' })).wait(), { blame: 'platform' });
  t.match(await second.histories(), [{ sandbox: { status: 'stopped', attempt: 1 } }]);
});

await t.test('a loop and its running step outlast the daemon', async (t) => {
  const input = `echo ran >>/tmp/runs; ${gate('restart')}; cat /tmp/runs`;
  const rollout = await client.host(
    loop('lasting', "return client.sandbox('task').exec(input).stdout", { input }),
  );
  const task = await node.connect({ project: rollout.project });
  await untilHistory(task, 'task', ({ steps }) => steps.length > 0);
  await untilHeld(task, 'task', 'restart');
  await node.killDaemon();
  await node.up();
  await openGate(task, 'task', 'restart');
  t.equal((await rollout.wait()).value, 'ran\n');
});

await t.test('a read-only credential collects a result, and stop() ends a loop', async (t) => {
  const { token } = await client.credentials.issue({ readOnly: true });
  const reader = await node.connect({ token });
  await client.host(loop('read', "return client.sandbox('task').exec('echo hi').stdout"));
  const read = await reader.host({ name: 'read' });
  t.equal((await read.wait()).value, 'hi\n');
  t.match(await node.succeed(['replay', 'read']), /verdicts of their own/);
  t.match(await read.histories(), [{ sandbox: { name: 'task' } }]);

  const endless = await client.host(loop('endless', 'time.sleep(1000)'));
  await endless.stop();
  await t.rejects(endless.wait(), { code: 'stopped' });
  t.notOk((await client.projects.list()).some(({ id }) => id === endless.project));
});

await t.test('a start that failed half-way is finished by the next call', async (t) => {
  const small = await client.projects.create('small', { quota: { sandboxes: 2 } });
  const team = await node.connect({ project: small.id });
  const options = loop('late', 'return 1', { quota: { sandboxes: 2 } });
  await t.rejects(team.host(options), { code: 'quota' });
  await client.projects.update(small.id, { quota: { sandboxes: 3 } });
  t.equal((await (await team.host(options)).wait()).value, 1);
});

await t.test('a loop gives its sandboxes only the network that it was given for them', async (t) => {
  const body = `def tried(act):
  try: act()
  except rollbox.RollboxError as error: return error.code
  return 'done'
box = client.sandbox(network={'allow': ['rollbox']})
below = client.projects.create('below')
return [client.projects.get().allow, *map(tried, [
  lambda: box.set_network(allow=['internet']),
  lambda: box.fork(1),
  lambda: client.sandbox(network={'allow': ['internet']}),
  lambda: client.projects.update(client.projects.get().id, lift_allow=True),
  lambda: client.projects.update(below.id, allow=['internet']),
  lambda: rollbox.sync.connect(project=below.id).sandbox(network={'allow': ['internet']}),
])]`;
  const { value } = await (await client.host(loop('giver', body, { tasksAllow: ['rollbox'] }))).wait();
  t.same(value, [['rollbox'], 'denied', 'done', 'denied', 'denied', 'denied', 'denied']);
});

await t.test("lowering a project's network refuses what is new, and replays what is recorded", async (t) => {
  t.match(await node.succeed(['project', 'create', 'lowered', '--allow', 'rollbox']), /allowed: rollbox\./);
  const team = await node.connect({ project: 'lowered' });
  const begin = async () => {
    const box = await team.sandbox({ name: 'box' });
    await box.setNetwork({ allow: ['rollbox'] });
    return box;
  };
  await begin();
  t.match(await node.succeed(['project', 'update', 'lowered', '--allow', '']), /allowed: no network/);
  const box = await begin();
  await t.rejects(box.setNetwork({ allow: ['rollbox'] }), { code: 'denied' });
  await t.rejects(box.fork(1), { code: 'denied' });
  await t.rejects(team.host(loop('host', 'return 1')), { code: 'denied', message: /"rollbox"/ });
  await node.succeed(['project', 'update', 'lowered', '--allow', 'any']);
  await box.setNetwork({ allow: ['rollbox'] });
});

await t.test('with no trainer, the host and the sub-project expire, and the result stays', async (t) => {
  const { idleTimeoutMs, graceMs } = HOSTED;
  t.teardown(() => void Object.assign(HOSTED, { idleTimeoutMs, graceMs }));
  const isGone = async (id: string) => !(await client.projects.list()).some((one) => one.id === id);

  Object.assign(HOSTED, { idleTimeoutMs: 20_000 });
  await client.host(loop('unclaimed', 'time.sleep(22)\nreturn 7'));
  await untilHistory(client, 'unclaimed', ({ sandbox }) => sandbox.status === 'expired');
  const unclaimed = await client.host({ name: 'unclaimed' });
  t.equal((await unclaimed.wait()).value, 7, 'the loop itself is not idleness');
  t.ok(await isGone(unclaimed.project));

  Object.assign(HOSTED, { idleTimeoutMs, graceMs: 1000 });
  const hang = "client.sandbox('task').exec('sleep 1000')";
  const orphaned = await client.host(loop('orphaned', hang, { timeoutMs: 60_000 }));
  await until('it has a sandbox', async () => (await orphaned.histories()).length > 0);
  await client.fault('orphaned', 'lost');
  await until('the sub-project has expired', () => isGone(orphaned.project));
  t.match(await orphaned.histories(), [{ sandbox: { name: 'task', status: /stopped|expired/ } }]);
});

await t.test('24 rollouts at once each get their own result, and leave nothing', async (t) => {
  const { id } = await client.projects.create('many', { quota: { sandboxes: 48 } });
  const team = await node.connect({ project: id });
  const inputs = Array.from({ length: 24 }, (_, index) => index);
  const body = "return int(client.sandbox('task', memory_mb=128).exec(f'echo {input}').stdout)";
  const values = inputs.map(async (input) => {
    const rollout = await team.host(loop(`many/${input}`, body, { input, memoryMb: 256 }));
    return (await rollout.wait()).value;
  });
  t.same(await Promise.all(values), inputs);
  t.same(await team.projects.list(), []);
  await until('its quota is free', async () => (await team.projects.get()).used.sandboxes === 0);
});

await t.test('the host may be a microVM', async (t) => {
  const options = loop('machine', "return client.sandbox().exec('echo hi').stdout", { backend: 'microvm' });
  t.equal((await (await client.host(options)).wait()).value, 'hi\n');
});
