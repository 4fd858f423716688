// A microVM as a user of the SDK and the command line meets it.
import t from 'tap';
import { leftovers } from '../../backends/container/index.js';
import { TestNode } from '../testing/test-node.js';

const node = await TestNode.start(t);
const client = await node.connect({ onProgress: (message) => t.comment(message) });
const [box, doomed] = await Promise.all([
  client.sandbox({ backend: 'microvm' }),
  client.sandbox({ backend: 'microvm' }),
]);

await t.test('a paused microVM outlives its daemon', async (t) => {
  await box.shell('X=kept');
  t.match((await box.pause()).accelerator, /^(kvm|emulation)$/);
  await node.killDaemon();
  await node.up();
  t.equal((await box.shell('echo $X')).stdout, 'kept\n');
});

await t.test("a kernel panic is the workload's fault", async (t) => {
  await t.rejects(doomed.exec('echo c > /proc/sysrq-trigger'), {
    code: 'crashed',
    blame: 'workload',
    message: /panicked/,
  });
});

await t.test('"down" leaves nothing', async (t) => {
  await node.killDaemon();
  await node.down();
  t.same(await leftovers(node.home), []);
});
