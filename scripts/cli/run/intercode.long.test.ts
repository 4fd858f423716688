// Public data runs to its end while the worker, the daemon and NATS are killed.
import t from 'tap';
import { gate } from '../../testing/gates.js';
import { runUnderKills, type Round } from '../../testing/kills.js';
import { publicData, readLines } from '../../testing/task-files.js';
import { TestNode } from '../../testing/test-node.js';

// Three InterCode commands never end. A limit on CPU time stops them alike on a busy machine and an idle one.
const flags = ['--concurrency', '4', '--cpu-timeout', '3s'];

const node = await TestNode.start(t);

const { path, skip } = publicData('intercode.jsonl');
t.test('InterCode runs to its end through three kills of each', { skip }, async (t) => {
  const tasks = readLines(path);
  t.strictSame([tasks.length, tasks.flatMap(({ steps }) => steps).length], [134, 919]);
  // Nine episodes get a gate after their set-up. The others run on meanwhile, and are hit wherever they are.
  const gated = tasks.filter(({ files }) => files).filter((_, index) => index % 12 === 6);
  const rounds = gated.map((task, round): Round => {
    task.steps.splice(1, 0, `echo ran >> /tmp/ran; ${gate(`${round}`)}; cat /tmp/ran`);
    return {
      victims: [(['worker', 'daemon', 'nats'] as const)[round % 3]],
      held: [`intercode/${task.name}`],
    };
  });
  t.equal(rounds.length, 9);

  const results = await runUnderKills(t, node, { job: 'intercode', flags, tasks, rounds });
  t.strictSame(
    gated.map((task) => results[tasks.indexOf(task)].steps[1].stdout),
    Array(9).fill('ran\n'),
  );
});
