import { once } from 'node:events';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import { fileURLToPath } from 'node:url';
import t from 'tap';
import { packHostedClient } from '../../setup/python.js';
import { type ChatRequest, completionOf } from '../../testing/chat-server.js';
import { untilHistory } from '../../testing/gates.js';
import { CHECKOUT, TestNode } from '../../testing/test-node.js';
import { loop } from './testing/loop.js';

/** An address of its own, so that no other test takes the port while the server is away. */
const MODEL_ADDRESS = '127.0.10.3';
const SAMPLES = ['echo ran >>/tmp/runs', "sed -i 's/a - b/a + b/' /task/f.py", 'cat /tmp/runs', 'DONE'];

const answered: number[] = [];
let hasBeenAway = false;
const model = createServer(async (request, response) => {
  const turn = ((await json(request)) as ChatRequest).messages.length / 2 - 1;
  if (turn === 1 && !hasBeenAway) {
    hasBeenAway = true;
    return model.close().closeAllConnections();
  }
  answered.push(turn);
  response.end(JSON.stringify(completionOf(SAMPLES[turn])));
});
await once(model.listen(0, MODEL_ADDRESS), 'listening');
t.teardown(() => model.close());
const { port } = model.address();

await packHostedClient(CHECKOUT);
const node = await TestNode.start(t, { args: ['--service', `model=${MODEL_ADDRESS}:${port}`] });
const operator = await node.connect();
const team = await operator.projects.create('team', { quota: { sandboxes: 32 } });
const { token } = await operator.credentials.issue({ project: team.id });
const client = await node.connect({ token });

await t.test('a rollout finishes although its trainer is killed and its model server is away', async (t) => {
  const example = fileURLToPath(new URL('../../../sdk/examples/hosted.js', import.meta.url));
  const args = [example, 'run/add', `http://model.rollbox.internal:${port}/v1`, 'tiny'];
  const train = () =>
    node.launch(process.execPath, args, { env: { ROLLBOX_URL: node.file.url, ROLLBOX_TOKEN: token } });

  const first = train();
  await Promise.race([
    once(model, 'close'),
    first.ended.then(({ stderr }) => Promise.reject(new Error(stderr))),
  ]);
  first.child.kill('SIGKILL');
  t.has(await first.ended, { code: null, stdout: '' });
  const rollout = await client.host({ name: 'run/add' });
  for await (const { text } of rollout.output()) if (text.includes('Waiting for')) break;
  t.match(await rollout.histories(), [{ sandbox: { status: 'running' }, steps: { length: 3 } }]);
  t.equal((await client.credentials.list({ project: rollout.project })).length, 1);

  await once(model.listen(port, MODEL_ADDRESS), 'listening');
  await untilHistory(client, 'run/add', ({ steps }) => steps.at(-1).finishedAtMs !== null);
  const [work] = await rollout.histories();
  t.has(work.sandbox, { status: 'stopped', annotations: { reward: 1 } }, 'with no trainer');
  t.same(await client.credentials.list({ project: rollout.project }), []);
  t.equal(work.steps.findLast(({ result }) => result).result.stdout, 'ran\n');

  const { stdout, stderr } = await train().ended;
  t.same(JSON.parse(stdout || JSON.stringify(stderr)), {
    name: 'run/add',
    reward: 1,
    resumed: true,
    samples: SAMPLES,
  });
  t.same(answered, [0, 1, 2, 3]);
  t.same(await client.projects.list(), []);
  t.equal((await client.history('run/add')).sandbox.status, 'stopped');
  t.same((await rollout.histories())[0].events, work.events, 'nothing was replayed');
});

await t.test('a loop has its own project and quota, and reaches nothing else', async (t) => {
  const body = `def tried(act):
  try: act()
  except rollbox.RollboxError as error: return error.code
  except OSError: return 'closed'
print(os.environ['ROLLBOX_TOKEN'])
box = client.sandbox('first')
return [os.environ['ROLLBOX_TOKEN'][::-1], *map(tried, [
  lambda: client.sandbox('second'),
  lambda: box.set_network(allow=['model']),
  lambda: client.history('confined'),
  lambda: rollbox.sync.connect(project='team').history('confined'),
  lambda: socket.create_connection(('model.rollbox.internal', input), 60),
])]`;
  const options = loop('confined', body, { input: port, quota: { sandboxes: 1 } });
  const twins = await Promise.all([client.host(options), (await node.connect({ token })).host(options)]);
  const [{ value, log }, again] = await Promise.all(twins.map((twin) => twin.wait<string[]>()));
  t.same(again.value, value, 'two trainers at once get one loop');
  t.same(value.slice(1), ['quota', 'denied', 'not-found', 'denied', 'closed']);
  const leaked = [...value[0]].reverse().join('');
  t.match(leaked, /^rbx1\./);
  t.notMatch(log, leaked);
  await t.rejects(node.connect({ token: leaked }), { code: 'denied' });
  await t.rejects(client.host({ ...options, input: 0 }), { code: 'diverged' });
});

await t.test('mistakes are refused before anything is made', async (t) => {
  await (await client.sandbox({ name: 'plain' })).exec('true');
  for (const [options, expected] of [
    [{ name: 'new' }, { code: 'not-found' }],
    [{ name: 'new', input: 1 }, { message: /"files"/ }],
    [{ name: 'new', files: { '../a.py': '' } }, { message: /relative path/ }],
    [loop('new', '', { entry: 'agent.py' }), { message: /agent:main/ }],
    [loop('new', '', { input: [NaN] }), { message: /must be JSON/ }],
    [loop('new', '', { secrets: { ROLLBOX_TOKEN: 'mine' } }), { message: /ROLLBOX_TOKEN/ }],
    [loop('plain', ''), { message: /no hosted rollout/ }],
  ] as const) {
    await t.rejects(client.host(options), { blame: 'caller', ...expected });
  }
  await t.rejects(client.history('new'), { code: 'not-found' });
});
