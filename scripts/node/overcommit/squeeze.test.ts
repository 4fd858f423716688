import t from 'tap';
import { playRollouts } from '../../bench/overcommit/squeeze.js';
import { TestNode, until } from '../../testing/test-node.js';

const NODE_MB = 192;
const COUNT = 12;
const ROLLOUTS = { count: COUNT, sizeMb: (3 * NODE_MB) / COUNT, turns: 2 };

t.test("rollouts that hold three times the node's memory give the same results", async (t) => {
  const node = await TestNode.start(t, { args: ['--swap=1200MiB'] });
  const client = await node.connect();
  const roomy = await playRollouts(client, 'roomy', ROLLOUTS);
  const checksum = { outcome: 'exited', exitCode: 0, stdout: /^\d+\n$/ };
  t.match(roomy.results, Array(COUNT).fill([checksum, checksum, checksum]));
  await client.stop({ labels: { job: 'roomy' } });
  await until('the node is empty', async () => (await client.status()).nodes[0].sandboxes === 0);

  await node.up([`--memory=${NODE_MB}MiB`, '--memory-headroom=48MiB']);
  const tight = await playRollouts(client, 'tight', ROLLOUTS);
  t.strictSame(tight.results, roomy.results);

  // What they hold never fits, so the node stays short of memory until it has paged some of them out.
  const reclaims = await until('a history shows a reclaim', async () => {
    const histories = await Promise.all(tight.results.map((_, index) => client.history(`tight/${index}`)));
    const found = histories.flatMap(({ events }) => events.filter(({ type }) => type === 'reclaimed'));
    return found.some(({ what }) => what === 'memory') && found;
  });
  t.strictSame(
    reclaims.filter(({ reason }) => !/had \d+ MiB available, for a headroom of 48/.test(reason)),
    [],
  );
  const { report, tally } = await client.usage(node.file.node);
  t.match(report, { memoryTotalMb: NODE_MB, sandboxes: COUNT });
  t.notOk(tally.endings.evicted);
});
