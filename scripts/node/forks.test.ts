import t from 'tap';
import { gate, openGate, untilHeld } from '../testing/gates.js';
import { TestCluster } from '../testing/test-cluster.js';
import { TestNode, until } from '../testing/test-node.js';

const cluster = await TestCluster.start(t, ['a', 'b']);
const { client } = cluster;
const text = async (box, command) => (await box.exec(command)).stdout;

t.afterEach(() => client.stop({ labels: { job: 'forks' } }));
const open = (name, options = {}) => client.sandbox({ name, labels: { job: 'forks' }, ...options });

t.test('a snapshot starts a sandbox on another node, and holds nothing of later steps', async (t) => {
  const box = await open('source');
  await box.exec('echo one > /log; rm /usr/bin/tac');
  const [image] = await Promise.all([box.snapshot(), box.exec('echo two >> /log')]);
  t.match(image, /^sha256:[0-9a-f]{64}$/);
  await client.drain(box.node);
  t.teardown(() => client.drain(box.node, { undo: true }));
  await cluster.untilNodes('it drains', (nodes) => nodes.some(({ state }) => state === 'draining'));
  const copy = await open('copy', { image });
  t.not(copy.node, box.node);
  t.equal(await text(copy, 'cat /log; test -e /usr/bin/tac || echo gone'), 'one\ngone\n');
  t.equal(await text(box, 'cat /log'), 'one\ntwo\n');
  t.equal((await client.history('source')).steps[1].value, image);
});

t.test('a running command goes on through a snapshot, and a paused sandbox wakes for one', async (t) => {
  const box = await open('busy');
  const running = box.exec(`echo begun > /mark; ${gate('g')}; echo ended`);
  await untilHeld(client, 'busy', 'g');
  await box.pause();
  await box.snapshot({ name: `busy-${box.id}` });
  await openGate(client, 'busy', 'g');
  t.equal((await running).stdout, 'ended\n');
  t.equal(await text(await open('by-name', { image: `busy-${box.id}` }), 'cat /mark'), 'begun\n');
  await client.images.remove(`busy-${box.id}`);
});

t.test("children have their parent's files and settings, go their own ways, and outlive it", async (t) => {
  const options = { memoryMb: 200, env: { A: 'a' }, secrets: { KEY: 'hunter2' }, shellInit: 'cd /work' };
  const parent = await open('parent', options);
  await parent.exec('mkdir /work; echo base > /work/f');
  const group = await parent.fork(4, { labels: { group: 'g' } });
  await parent.stop();
  for (const [index, child] of group.entries()) {
    t.equal(child.name, `parent/fork-2.${index}`);
    t.equal(child.resumed, false);
    const { stdout } = await child.shell(`echo ${index} >> f; cat f; echo $A \${#KEY}`);
    t.equal(stdout, `base\n${index}\na 7\n`);
  }
  const { sandbox } = await client.history(group[3].name);
  t.match(sandbox, { memoryMb: 200, parent: { name: 'parent', id: parent.id, step: 2, index: 3 } });
  t.same(sandbox.labels, { job: 'forks', group: 'g' });

  const [grandchild] = await group[1].fork(1);
  t.equal((await grandchild.shell('cat f')).stdout, 'base\n1\n');
  const elsewhere = await client.sandbox({ name: group[0].name });
  t.equal(elsewhere.id, group[0].id);
  await t.rejects(client.sandbox({ name: group[2].name, memoryMb: 300 }), { code: 'diverged' });
});

t.test(
  'a resumed worker gets the same children, through a killed daemon, and fences the old one',
  async (t) => {
    const work = async () => {
      const parent = await open('resumed');
      const group = await parent.fork(3);
      return {
        parent,
        group,
        counts: await Promise.all(group.map((child) => text(child, 'echo x >> /n; wc -l < /n'))),
      };
    };
    const first = await work();
    await cluster.nodes[first.parent.node].killDaemon();
    await cluster.nodes[first.parent.node].up();
    const second = await work();
    t.same(
      second.group.map(({ id, resumed }) => [id, resumed]),
      first.group.map(({ id }) => [id, true]),
    );
    t.same(second.counts, ['1\n', '1\n', '1\n']);
    t.equal(await text(second.group[0], 'wc -l < /n'), '1\n');
    await t.rejects(first.group[1].exec('true'), { code: 'superseded' });
  },
);

t.test('a fork that does not fit leaves no child, and the next may use its names', async (t) => {
  const small = await (await TestNode.start(t, { args: ['--sandboxes-max=4', '--queue-wait=2s'] })).connect();
  const serving = async () => (await small.status()).nodes.find(({ state }) => state === 'serving');
  await until('it serves', serving);
  const parent = await small.sandbox({ name: 'greedy' });
  await t.rejects(parent.fork(5, { labels: { group: 'big' } }), { code: 'overloaded', blame: 'platform' });
  await until('its children are gone', async () => (await serving()).sandboxes === 1);
  const ended = await small.list({ labels: { group: 'big' } });
  t.same([...new Set(ended.map(({ error }) => error.code))], ['fork-failed']);
  const [again] = await parent.fork(1, { names: [ended[0].name] });
  t.equal(again.attempt, 2);
});

t.test("a stranger's name is refused, and a restarted parent restarts its own children", async (t) => {
  const stranger = await open('taken');
  const parent = await open('twice');
  await t.rejects(parent.fork(2, { names: ['free', 'taken'] }), { code: 'already-exists', blame: 'caller' });
  await t.rejects(client.history('free'), { code: 'not-found' });
  t.ok((await stranger.exec('true')).ok);

  const [old] = await parent.fork(1, { names: ['twice/0'] });
  const restarted = await open('twice', { ifExists: 'restart' });
  await restarted.files.write('/new', 'yes');
  const [child] = await restarted.fork(1, { names: ['twice/0'] });
  t.same([child.attempt, await child.files.readText('/new')], [2, 'yes']);
  await t.rejects(old.exec('true'), { code: 'superseded' });
});

t.test('a fork that cannot be right is refused, and takes no position', async (t) => {
  const box = await open('refused');
  await t.rejects(box.fork(2, { carry: 'memory' }), { code: 'unsupported', message: /carry: 'files'/ });
  for (const [count, names] of [[0], [257], [2, ['x']], [2, ['x', 'x']], [1, ['refused']]]) {
    await t.rejects(box.fork(count, { names }), { code: 'invalid' });
  }
  await t.rejects(box.snapshot({ name: 'sha256:mine' }), { code: 'invalid' });
  t.same((await client.history('refused')).steps, []);
});
