import t from 'tap';
import { SILENT } from '../ports/world.js';
import { created, given, ready } from '../testing/given.js';
import { DiskGuard } from './disk-guard.js';

const NOW_MS = 60_000;

function sandbox(id, use = {}, options = {}) {
  const measured = { sizeMb: 0, inodes: 1, quietMs: NOW_MS, damaged: false, ...use };
  const actor = {
    id,
    live: given(created({ id, options }), ready),
    backend: { measureDisk: async () => [measured] },
    lostFor: null,
    endLost: async (cause) => void (actor.lostFor = cause),
  };
  return actor;
}

/** The guard's timer never fires, so all that it learns comes from the ends of steps. */
function nodeWith(...actors) {
  const disk = { totalMb: 8000, freeMb: 7000, inodesTotal: 0, inodesFree: 0, exhaustions: 0 };
  const clock = { nowMs: () => NOW_MS, monotonicMs: () => NOW_MS, after() {} };
  const guard = new DiskGuard({ clock, logger: SILENT, settings: {}, host: { disk: () => disk } });
  guard.watch({ liveActors: () => actors, unlistedCount: 0 });
  const begin = (actor) => {
    const { exhaustions } = disk;
    return async () => (await guard.review(actor, exhaustions))?.code ?? 'result';
  };
  return { begin, runOut: () => disk.exhaustions++ };
}

t.test('a step during which the disk ran out has no result, with or without diskMb', async (t) => {
  for (const actor of [sandbox('free'), sandbox('limited', {}, { diskMb: 64 })]) {
    const node = nodeWith(actor);
    const end = node.begin(actor);
    node.runOut();
    t.equal(await end(), 'host-disk');
    t.equal(await node.begin(actor)(), 'result');
  }
});

t.test('a sandbox that was writing in the background hears of it at its next step, once', async (t) => {
  const [busy, writer, quiet] = [sandbox('busy'), sandbox('writer', { quietMs: 100 }), sandbox('quiet')];
  const node = nodeWith(busy, writer, quiet);
  const end = node.begin(busy);
  node.runOut();
  await end();
  t.equal(await node.begin(quiet)(), 'result');
  t.equal(await node.begin(writer)(), 'host-disk');
  t.equal(await node.begin(writer)(), 'result');
});

t.test('a sandbox whose writes were not stored is lost', async (t) => {
  const damaged = sandbox('damaged', { damaged: true }, { diskMb: 64 });
  await nodeWith(damaged).begin(damaged)();
  t.match(damaged.lostFor, /failed to store its files/);
});
