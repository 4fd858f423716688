import fc from 'fast-check';
import t from 'tap';
import { accepted, created, given, ready } from '../testing/given.js';
import { obstacleTo } from './admission.js';
import { planReclaim, reasonToHold } from './reclaim-policy.js';

const NOW_MS = 60_000;
const held = { type: 'held', from: 1, reason: '' };

function tenant(id, use, history = [], options = {}) {
  const state = given(created({ id, options }), ready, ...history);
  return { state, use: { memoryMb: 0, cacheMb: 0, swapMb: 0, cpuMs: 0, ...use } };
}
const idleSince = (atMs) => [atMs, { type: 'opened', token: 'x', labels: {} }];

function plan(memoryAvailableMb, swapFreeMb, tenants) {
  const memory = { memoryAvailableMb, swapFreeMb, memoryHeadroomMb: 100, growthMbMin: 10 };
  return planReclaim(memory, tenants, NOW_MS).map(
    ({ tenant, action }) => `${action} ${tenant.state.info.id}`,
  );
}

const node = [
  tenant('busy', { memoryMb: 900, cacheMb: 900 }, [NOW_MS, accepted(1)]),
  tenant('recent', { memoryMb: 100, cacheMb: 60 }, idleSince(50_000)),
  tenant('old', { memoryMb: 100, cacheMb: 60 }, idleSince(1000)),
];

t.test('caches go before pages, the longest idle first, and a running step is left alone', async (t) => {
  t.same(plan(200, 1000, node), []);
  t.same(plan(199, 1000, node), ['cache old', 'cache recent']);
  t.same(plan(150, 1000, node), ['memory old', 'cache recent']);
  t.same(plan(10, 1000, node), ['memory old', 'memory recent']);
  t.same(plan(10, 0, node), ['cache old', 'cache recent']);
});

t.test('eviction comes last, only without swap, and takes the lowest class first', async (t) => {
  const large = tenant('large', { memoryMb: 900 });
  const low = tenant('low', { memoryMb: 50 }, [], { priority: 'best-effort' });
  const taken = [NOW_MS, { type: 'reclaimed', what: 'memory', reason: '' }];
  t.same(plan(24, 0, [large, low]), ['evict low']);
  t.same(plan(24, 0, [large, tenant('small', { memoryMb: 50 })]), ['evict large']);
  t.same(plan(25, 0, [large, low]), []);
  t.same(plan(0, 1000, [tenant('paged', { memoryMb: 900 }, taken)]), []);
  t.same(
    plan(0, 0, [tenant('tiny', { memoryMb: 1 })]),
    [],
    'a shortage that is not their doing evicts nobody',
  );
});

t.test('held steps go in order as there is room, counting what they will read back', async (t) => {
  const waiting = (id, atMs, swapMb) => tenant(id, { swapMb }, [atMs, held, accepted(1)]);
  const queue = [waiting('second', 2, 100), waiting('first', 1, 100), waiting('third', 3, 0)];
  const working = (atMs) => tenant('working', {}, [atMs, accepted(1)]);
  t.same(plan(330, 0, [working(NOW_MS), ...queue]), ['lift first', 'lift second', 'lift third']);
  t.same(plan(300, 0, [working(NOW_MS), ...queue]), ['lift first']);
  t.same(plan(90, 0, [working(NOW_MS), ...queue]), []);
  t.same(plan(90, 0, queue), ['lift first'], 'with nothing moving, one goes');
  t.same(plan(90, 0, [working(0), ...queue]), ['lift first'], 'and so it does beside a step that never ends');
  const polled = tenant('polled', {}, [accepted(1), NOW_MS, accepted(2)]);
  t.same(plan(90, 0, [polled, ...queue]), ['lift first'], 'even if its caller keeps looking in');
});

t.test('a restarted supervisor, which lists its sandboxes in another order, decides the same', async (t) => {
  const all = [...node, tenant('twin', { memoryMb: 100, cacheMb: 60 }, idleSince(1000))];
  const orders = fc.shuffledSubarray(all, { minLength: all.length });
  const property = fc.property(orders, fc.nat(250), fc.nat(300), (order, availableMb, swapMb) => {
    return plan(availableMb, swapMb, order).join() === plan(availableMb, swapMb, all).join();
  });
  t.doesNotThrow(() => fc.assert(property, { seed: 4 }));
});

t.test('a sandbox that was paged out waits its turn, unless all that is in swap would fit', async (t) => {
  const hold = (memoryAvailableMb, swappedMb, ...history) => {
    const memory = {
      memoryAvailableMb,
      memoryHeadroomMb: 100,
      swapTotalMb: 1000,
      swapFreeMb: 1000 - swappedMb,
    };
    return reasonToHold(memory, tenant('a', {}, history).state);
  };
  for (const event of [
    { type: 'reclaimed', what: 'memory', reason: '' },
    { type: 'paused', requestId: null, reason: '' },
  ]) {
    t.match(hold(400, 301, event), /400 MiB available.* 301 MiB in swap/);
    t.equal(hold(400, 300, event), null);
  }
  t.equal(hold(400, 1000), null, 'another job in swap does not slow one that is resident');
  t.match(hold(99, 0), /99 MiB available/);
});

t.test('admission goes by measured use, and allows for sandboxes that have not grown yet', async (t) => {
  const report = {
    ...{
      state: 'serving',
      backends: ['container'],
      sandboxes: 3000,
      sandboxesMax: 4000,
      starting: 0,
      startingMax: 64,
    },
    ...{ memoryAvailableMb: 1000, memoryHeadroomMb: 200, growing: 0, growthMb: 100 },
    ...{ memoryAskedMb: 12e6, memoryAskedMaxMb: null, cpusAsked: 12_000, cpusAskedMax: null },
  };
  const obstacle = (change, unreported) => obstacleTo({ ...report, ...change }, 'container', unreported);
  t.equal(obstacle({}), null);
  t.equal(obstacle({ growing: 8 }), null);
  t.equal(obstacle({ growing: 8 }, 1), 'busy');
  t.equal(obstacle({ memoryAvailableMb: 199 }), 'full');
  t.equal(obstacle({ memoryAskedMaxMb: 12e6 }), 'full');
  t.equal(obstacle({ cpusAskedMax: 100 }), 'full');
});
