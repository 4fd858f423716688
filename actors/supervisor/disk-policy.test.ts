import fc from 'fast-check';
import t from 'tap';
import { created, given, ready } from '../testing/given.js';
import { marginMb, planDisk, roomMb, withThresholds } from './disk-policy.js';

const DISK = { totalMb: 1000, inodesTotal: 10_000, inodesFree: 10_000, headroomMb: 100, allowanceMb: 250 };

function occupant(id, use, options = {}) {
  const state = given(created({ id, options }), ready);
  return { state, use: { sizeMb: 0, inodes: 1, quietMs: 0, damaged: false, ...use } };
}

function plan(disk, occupants, shortage = {}) {
  return planDisk({ ...DISK, ...disk }, { forMs: 0, leaving: [], ...shortage }, occupants).map(
    ({ occupant, action }) => `${action} ${occupant.state.info.id}`,
  );
}

const greedy = occupant('greedy', { sizeMb: 400 });
const modest = occupant('modest', { sizeMb: 250 });

t.test('thresholds are shares of a small disk, fixed on a large one, or as set', async (t) => {
  t.has(withThresholds({ totalMb: 800 }, {}), { headroomMb: 100, allowanceMb: 200 });
  t.has(withThresholds({ totalMb: 1e6 }, {}), { headroomMb: 1024, allowanceMb: 10_240 });
  const settings = { diskHeadroomMb: 0, diskAllowanceMb: 7 };
  t.has(withThresholds({ totalMb: 800 }, settings), { headroomMb: 0, allowanceMb: 7 });
});

t.test('the room is that of the scarcer of bytes and inodes', async (t) => {
  t.equal(roomMb({ ...DISK, freeMb: 500 }), 500);
  t.equal(roomMb({ ...DISK, freeMb: 500, inodesFree: 1000 }), 100);
  t.equal(roomMb({ ...DISK, freeMb: 500, inodesTotal: 0, inodesFree: 0 }), 500);
  t.equal(marginMb({ ...DISK, freeMb: 150 }), -50);
});

t.test('below two headrooms the largest writers over the allowance are stopped, and no more', async (t) => {
  const second = occupant('second', { sizeMb: 251 });
  t.same(plan({ freeMb: 200 }, [modest, second, greedy]), []);
  t.same(plan({ freeMb: 199 }, [modest, second, greedy]), ['stop greedy']);
  t.same(plan({ freeMb: 0, headroomMb: 400 }, [modest, second, greedy]), ['stop greedy', 'stop second']);
});

t.test('files count like bytes, and a stop for them goes before an eviction', async (t) => {
  const many = occupant('many', { inodes: 2501 });
  t.same(plan({ freeMb: 900, inodesFree: 1999 }, [many, greedy]), ['stop many']);
  t.same(plan({ freeMb: 0, inodesFree: 1999 }, [many, modest]), ['stop many']);
});

t.test('a sandbox that stopped writing well before the shortage is not blamed', async (t) => {
  const quiet = occupant('quiet', { sizeMb: 400, quietMs: 15_000 });
  t.same(plan({ freeMb: 100 }, [quiet]), []);
  t.same(plan({ freeMb: 0 }, [quiet]), ['evict quiet']);
  t.same(plan({ freeMb: 100 }, [quiet], { forMs: 5000 }), ['stop quiet']);
});

t.test('eviction takes the lowest class first, and only if it makes the room', async (t) => {
  const low = occupant('low', { sizeMb: 10 }, { priority: 'best-effort' });
  t.same(plan({ freeMb: 25 }, [modest, low]), []);
  t.same(plan({ freeMb: 24 }, [modest, low]), ['evict low']);
  t.same(plan({ freeMb: 0 }, [modest, low]), ['evict low', 'evict modest']);
  t.same(plan({ freeMb: 0 }, [low]), []);
  t.same(plan({ freeMb: 24.5 }, [occupant('tiny', { sizeMb: 0.9 })]), []);
});

t.test('what is being removed counts as free', async (t) => {
  t.same(plan({ freeMb: 0 }, [modest, occupant('next', { sizeMb: 300 })], { leaving: [greedy.use] }), []);
});

t.test('nobody within its diskMb or the allowance is ever blamed, in whatever order they come', async (t) => {
  const shape = fc.record({ sizeMb: fc.nat(500), inodes: fc.nat(5000), limited: fc.boolean() });
  const disks = fc.record({ freeMb: fc.nat(300), inodesFree: fc.nat(3000) });
  const holds = fc.property(disks, fc.array(shape, { maxLength: 8 }), (disk, shapes) => {
    const all = shapes.map((use, index) => occupant(`${index}`, use, use.limited ? { diskMb: 500 } : {}));
    const decided = plan(disk, all);
    const isInnocent = ({ sizeMb, inodes, limited }) => limited || (sizeMb <= 250 && inodes <= 2500);
    return (
      decided.join() === plan(disk, all.toReversed()).join() &&
      !shapes.some((use, index) => isInnocent(use) && decided.includes(`stop ${index}`))
    );
  });
  t.doesNotThrow(() => fc.assert(holds, { seed: 1, numRuns: 500 }));
});
