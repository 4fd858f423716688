import { join } from 'node:path';
import t from 'tap';
import { sim } from '../testing/command.js';

await t.test('the work per creation is flat from 16 nodes to 160', async (t) => {
  const wide = {
    workload: { sandboxes: 6400, burst: 0, holdSeconds: 0 },
    failures: { nodes: 0, workers: false },
  };
  const folder = t.testdir({ 'wide.json': JSON.stringify(wide) });
  const { violations, work } = JSON.parse(
    (await sim('--scenario', join(folder, 'wide.json'), '--json')).stdout,
  );
  t.same(violations, []);
  t.match(work, [{ nodes: 16 }, { nodes: 160 }]);
  t.ok(work[1].total < 1.15 * work[0].total, `${work[0].total}, then ${work[1].total}`);
});
