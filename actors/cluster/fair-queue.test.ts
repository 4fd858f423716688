import t from 'tap';
import { chooseAmong } from './choice.js';
import { FairQueue } from './fair-queue.js';

function queueOf(items) {
  const queue = new FairQueue();
  for (const item of items) queue.push(item[0], item);
  return queue;
}

t.test('jobs take turns, and each keeps its order', async (t) => {
  const queue = queueOf(['a1', 'a2', 'a3', 'a4', 'b1', 'b2', 'c1']);
  queue.remove('a', 'a2');
  t.same(
    Array.from({ length: 7 }, () => queue.shift()),
    ['a1', 'b1', 'c1', 'a3', 'b2', 'a4', undefined],
  );
  t.equal(queue.size, 0);
});

t.test('one job cannot keep another out of a full queue', async (t) => {
  const queue = queueOf(['a1', 'a2', 'a3', 'b1']);
  t.match(queue.victimFor('b'), /^a/);
  t.equal(queue.victimFor('a'), undefined);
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
