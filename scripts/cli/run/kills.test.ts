// Jobs run to their end while the worker, the daemon and NATS are killed.
import t from 'tap';
import { countUnderKills } from '../../testing/kills.js';
import { TestNode } from '../../testing/test-node.js';

const node = await TestNode.start(t);

t.test('counters inside the sandboxes show that each step ran once', async (t) => {
  const sandboxes = ['a', 'b', 'c', 'd'].map((name) => ({ name }));
  await countUnderKills(t, node, sandboxes, [
    ['worker'],
    ['daemon'],
    ['nats'],
    ['daemon', 'nats'],
    ['worker', 'daemon', 'nats'],
  ]);
});
