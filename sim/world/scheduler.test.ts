import fc from 'fast-check';
import t from 'tap';
import { sleep } from '../../actors/ports/world.js';
import { PLAIN_COSTS } from '../testing/race.js';
import { SimProcess, Site } from './process.js';
import { Scheduler } from './scheduler.js';
import { SimWorld } from './world.js';

const newScheduler = (): Scheduler => new Scheduler((error) => t.error(error));

await t.test('tasks run in the order of their times, and then of their insertion', async (t) => {
  const inOrder = fc.asyncProperty(fc.array(fc.nat(20), { maxLength: 200 }), async (delays) => {
    const scheduler = newScheduler();
    const ran: number[] = [];
    delays.forEach((delayMs, at) => scheduler.after(delayMs, () => ran.push(at)));
    await scheduler.run(20);
    return String(ran) === String([...delays.keys()].sort((one, other) => delays[one] - delays[other]));
  });
  await t.resolves(fc.assert(inOrder, { seed: 1 }));
});

await t.test('all the promise callbacks of one task run before the next task', async (t) => {
  const scheduler = newScheduler();
  const seen: string[] = [];
  scheduler.after(1, async () => {
    for (let turn = 0; turn < 1000; turn++) await null;
    seen.push('first');
  });
  scheduler.after(1, () => seen.push('second'));
  await scheduler.run(1);
  t.same(seen, ['first', 'second']);
});

await t.test('a crash runs no finally block, and a freeze only holds things up', async (t) => {
  const scheduler = newScheduler();
  const [crashed, frozen] = [1, 2].map(() => new SimProcess(scheduler, new Site('n1')));
  const seen: string[] = [];
  void sleep(crashed, 10).finally(() => seen.push('crashed'));
  void sleep(frozen, 10).finally(() => seen.push(`frozen until ${frozen.monotonicMs()}`));
  const cancel = frozen.after(10, () => seen.push('cancelled'));
  crashed.crash();
  frozen.freeze();
  await scheduler.run(100);
  frozen.thaw(() => 0);
  cancel();
  await scheduler.run(100);
  t.same(seen, ['frozen until 100']);
});

await t.test('what a task throws is reported', async (t) => {
  const thrown: unknown[] = [];
  const world = new SimWorld(1, PLAIN_COSTS, { note() {}, threw: (error) => thrown.push(error) });
  world.scheduler.after(1, () => JSON.parse('{'));
  await world.scheduler.run(1);
  t.match(thrown, [SyntaxError]);
});
