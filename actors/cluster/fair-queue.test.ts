import t from 'tap';
import { chooseAmong } from './choice.js';
import { FairQueue } from './fair-queue.js';
import { Turns } from './turns.js';

/** An item's letters are its line. */
const lineOf = (item: string) => [...item.replace(/\d/g, '')];

function queueOf(items) {
  const queue = new FairQueue();
  for (const item of items) queue.push(lineOf(item), item);
  return queue;
}

t.test('jobs take turns, and each keeps its order', async (t) => {
  const queue = queueOf(['a1', 'a2', 'a3', 'a4', 'b1', 'b2', 'c1']);
  queue.remove(['a'], 'a2');
  t.same(
    Array.from({ length: 7 }, () => queue.shift()),
    ['a1', 'b1', 'c1', 'a3', 'b2', 'a4', undefined],
  );
  t.equal(queue.size, 0);
});

t.test('one job cannot keep another out of a full queue', async (t) => {
  const queue = queueOf(['a1', 'a2', 'a3', 'b1']);
  t.match(queue.victimFor(['b']), /^a/);
  t.equal(queue.victimFor(['a']), undefined);
});

t.test('more jobs win a project no more turns, and no more of a full queue', async (t) => {
  const queue = queueOf(['Aa1', 'Ab1', 'Ac1', 'Ad1', 'Ae1', 'Ba1', 'Ba2', 'Ba3']);
  t.equal(queue.victimFor(['A', 'f']), undefined);
  t.equal(queue.victimFor(['B', 'a']), 'Aa1');
  t.equal(queueOf(['Aa1', 'Aa2', 'Ba1', 'Ba2']).victimFor(['B', 'b']), 'Ba1', 'its own jobs give way');
  t.notOk(queue.remove(['A', 'a'], 'Ba1'));
  t.same(
    Array.from({ length: queue.size }, () => queue.shift()),
    ['Aa1', 'Ba1', 'Ab1', 'Ba2', 'Ac1', 'Ba3', 'Ad1', 'Ae1'],
  );
});

t.test('work that waits goes by turns, and a failure frees its place', async (t) => {
  const turns = new Turns(1);
  const begun = [];
  const run = (item) =>
    turns.run(lineOf(item), async () => {
      begun.push(item);
      throw new Error(item);
    });
  await Promise.allSettled(['a1', 'a2', 'a3', 'a4', 'b1'].map(run));
  await t.rejects(run('c1'));
  t.same(begun, ['a1', 'a2', 'b1', 'a3', 'a4', 'c1']);
});

t.test('placement looks at a few nodes of many, yet finds the last one with room', async (t) => {
  let draws = 0;
  const random = { fraction: () => [0.5, 0.1, 0.9][draws++ % 3] };
  const seen = [];
  t.equal(
    chooseAmong(160, (index) => (seen.push(index), index), random),
    16,
  );
  t.same(seen, [80, 16, 144]);
  t.equal(
    chooseAmong(160, (index) => (index === 159 ? 1 : null), random),
    159,
  );
  t.equal(
    chooseAmong(160, () => null, random),
    null,
  );
});
