import { fileURLToPath } from 'node:url';
import t from 'tap';
import { gate, openGate, untilHeld, untilHistory } from '../../scripts/testing/gates.js';
import { TestNode } from '../../scripts/testing/test-node.js';

const node = await TestNode.start(t);
const client = await node.connect();

function run(example: string, args: string[], env = {}) {
  const path = fileURLToPath(new URL(`${example}.js`, import.meta.url));
  return node.launch(process.execPath, [path, ...args], { env }).ended;
}

async function runWorker(job: string): Promise<unknown[]> {
  const { code, stdout, stderr } = await run('worker', [job]);
  if (code !== 0) throw new Error(stderr);
  return stdout
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line));
}

await t.test('the worker scores its rollouts, and a second run only replays them', async (t) => {
  const rewards = (resumed: boolean) => [
    { name: 'job/add', reward: 1, resumed },
    { name: 'job/multiply', reward: 0, resumed },
  ];
  t.same(await runWorker('job'), rewards(false));
  const { sandbox, steps } = await client.history('job/add');
  t.match(sandbox, { status: 'stopped', annotations: { reward: 1 } });
  t.same(await runWorker('job'), rewards(true));
  t.same((await client.history('job/add')).steps, steps);
});

await t.test('it masks a rollout that the platform lost', async (t) => {
  await client.sandbox({ name: 'unlucky/add' });
  await client.fault('unlucky/add', 'lost');
  t.same(await runWorker('unlucky'), [
    { name: 'unlucky/add', reward: null, masked: 'lost' },
    { name: 'unlucky/multiply', reward: 0, resumed: false },
  ]);
});

await t.test('the stock NATS client runs a command once, and replays it', async (t) => {
  const env = { ROLLBOX_URL: node.file.url, ROLLBOX_TOKEN: node.file.token };
  const args = ['plain', 'cat /proc/sys/kernel/random/uuid; seq 100000; exit 3'];
  const first = await run('plain-nats', args, env);
  t.match(first, { code: 3, stdout: /^[0-9a-f-]{36}\n1\n[^]*\n100000\n$/ });
  t.ok((await run('plain-nats', args, env)).stdout === first.stdout);
  t.match(await client.history('plain'), { sandbox: { status: 'stopped' }, steps: { length: 1 } });
});

await t.test('on SIGTERM the worker pauses its job, and the next one goes on', async (t) => {
  // The shell runs one step at a time, so the worker's first waits behind this one.
  await client.sandbox({ name: 'taken/add', labels: { job: 'taken' } });
  const holding = (await client.attach('taken/add')).shell(gate('shell'));
  await untilHeld(client, 'taken/add', 'shell');
  const path = fileURLToPath(new URL('worker.js', import.meta.url));
  const worker = node.launch(process.execPath, [path, 'taken']);
  await untilHistory(client, 'taken/add', ({ steps }) =>
    steps.some(({ action }) => /cat f\.py/.test(`${action.command}`)),
  );
  await untilHistory(client, 'taken/multiply', ({ sandbox }) => sandbox.status === 'stopped');

  worker.child.kill('SIGTERM');
  t.match(await worker.ended, { code: 143, stdout: /^$/, stderr: /^Paused 1 / });
  t.equal((await client.history('taken/add')).sandbox.status, 'paused');
  await openGate(client, 'taken/add', 'shell');
  await holding;
  t.match(await runWorker('taken'), [
    { reward: 1, resumed: true },
    { reward: 0, resumed: true },
  ]);
});
