import t from 'tap';
import type { HostOptions } from '../../../sdk/index.js';
import { packHostedClient } from '../../setup/python.js';
import { untilHistory } from '../../testing/gates.js';
import { CHECKOUT, TestNode } from '../../testing/test-node.js';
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

await t.test('a read-only credential collects a result, and stop() ends a loop', async (t) => {
  const { token } = await client.credentials.issue({ readOnly: true });
  const reader = await node.connect({ token });
  await client.host(loop('read', "return client.sandbox('task').exec('echo hi').stdout"));
  const read = await reader.host({ name: 'read' });
  t.equal((await read.wait()).value, 'hi\n');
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

await t.test('the host may be a microVM', async (t) => {
  const options = loop('machine', "return client.sandbox().exec('echo hi').stdout", { backend: 'microvm' });
  t.equal((await (await client.host(options)).wait()).value, 'hi\n');
});
