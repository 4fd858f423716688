// Snapshots and forks at the moments that seeds seldom meet.
import t from 'tap';
import { decode } from '../../actors/protocol/codec.js';
import type { Entry, JournalEvent } from '../../actors/protocol/events.js';
import type { Stage } from '../chaos/stage.js';
import { codeOf, GRACE_MS, race } from '../testing/race.js';
import type { Machine } from '../world/machine.js';

const names = ['r1/a', 'r1/b', 'r1/c'];
const QUEUE_WAIT_MS = 8000;
const roomFor = (sandboxesMax: number) => ({ settings: { sandboxesMax, queueWaitMs: QUEUE_WAIT_MS } });

async function until(stage: Stage, holds: () => unknown): Promise<void> {
  while (!holds()) await stage.pause(0.05);
}

const liveNames = (stage: Stage): string[] => stage.facts.live().map(({ created }) => created.name);
const readyChildren = (stage: Stage) => stage.facts.live().filter((one) => one.ready && one.created.parent);
const machineOf = (stage: Stage, id: string): Machine => stage.machines.find(({ boxes }) => boxes.has(id));

function restartDaemon({ cluster }: Stage, machine: Machine): void {
  cluster.killDaemon(machine);
  cluster.startDaemon(machine);
}

/** Restarts the daemon as its `captured` entry is on its way to the store, and gives what lets that land. */
function crashWithCaptureInFlight(stage: Stage): Promise<() => void> {
  const { store } = stage.cluster;
  const append = store.append.bind(store);
  return new Promise((resolve) => {
    store.append = (key, data, expected, writer) => {
      const [first] = (decode(data) as Entry<JournalEvent>).events;
      if (first?.type !== 'captured') return append(key, data, expected, writer);
      store.append = append;
      restartDaemon(stage, stage.machines[0]);
      resolve(() => void append(key, data, expected, writer));
      return 'conflict';
    };
  });
}

await t.test('a sandbox is thawed after a crash, though its snapshot has been recorded since', (t) =>
  race(t, {}, async (stage, worker) => {
    const [machine] = stage.machines;
    const box = await worker('w1').sandbox({ name: 'r1' });
    const image = box.snapshot();
    const land = await crashWithCaptureInFlight(stage);
    await until(stage, () => machine.boxes.get(box.id).frozen);
    land();
    restartDaemon(stage, machine);
    await image;
    t.equal((await box.exec(': a; sleep 1; count')).stdout, '1\n');
  }),
);

await t.test("a snapshot's name points at the recorded image, though it was packed twice", (t) =>
  race(t, {}, async (stage, worker) => {
    const box = await worker('w1').sandbox({ name: 'r1' });
    await box.spawn(`: a${'; sleep 0.0001; count'.repeat(2000)}`);
    const image = box.snapshot({ name: 'prepared' });
    const land = await crashWithCaptureInFlight(stage);
    await until(stage, () => stage.machines[0].boxes.get(box.id).frozen);
    land();
    const counts = [];
    for (const from of [await image, 'prepared']) {
      counts.push((await (await worker('w2').sandbox({ image: from })).exec(': b; count')).stdout);
    }
    t.equal(counts[1], counts[0]);
  }),
);

await t.test('the names of a failed fork are free again, whatever became of its children', (t) =>
  race(t, roomFor(3), async (stage, worker) => {
    const [machine] = stage.machines;
    const box = await worker('w1').sandbox({ name: 'r1' });
    const first = codeOf(box.fork(4, { names: [...names, 'r1/d'], key: 'first' }));
    await until(stage, () => readyChildren(stage).length === 2);
    machine.kill(machine.boxes.get(readyChildren(stage)[0].created.id));
    t.equal(await first, 'overloaded');
    t.equal((await box.fork(2, { names: names.slice(0, 2) })).length, 2);
  }),
);

await t.test('a fork that has failed takes its waiting children out of the queue', (t) =>
  race(t, roomFor(2), async (stage, worker) => {
    const [machine] = stage.machines;
    const box = await worker('w1').sandbox({ name: 'r1' });
    const forked = codeOf(box.fork(12));
    await until(stage, () => machine.boxes.size === 2);
    // The first child never comes up.
    const [, first] = machine.boxes.keys();
    stage.facts.attempts.get(first).died = true;
    machine.boxes.delete(first);
    t.equal(await forked, 'start-failed');
    await stage.pause(30_000);
    t.same(liveNames(stage), ['r1']);
    t.ok(stage.facts.attempts.size <= 3, 'only the child that took its room was started');
  }),
);

await t.test('a node that was taken for dead leaves the children of the next attempt alone', (t) =>
  race(t, { nodes: 2 }, async (stage, worker) => {
    const box = await worker('w1').sandbox({ name: 'r1' });
    const { process } = stage.cluster.daemons.get(machineOf(stage, box.id));
    const stale = codeOf(box.fork(3, { names }));
    await until(stage, () => stage.forks.captures[0]?.image);
    process.freeze();
    await stage.pause(2 * GRACE_MS);
    stage.facts.permit('r1', 'restarted');
    const again = await worker('w2').sandbox({ name: 'r1', ifExists: 'restart' });
    const children = await again.fork(3, { names });

    // The fork goes on at once, and the heartbeat that would tell the node of its fate comes later.
    const { store } = stage.cluster;
    const read = store.read.bind(store);
    const keys = [`node.${process.site.name}`, stage.facts.attempts.get(box.id).key];
    store.read = (asked, ...rest) => (keys.includes(asked) ? [] : read(asked, ...rest));
    process.thaw(() => 0);
    await stage.pause(500);
    store.read = read;
    t.equal(await stale, 'superseded');
    for (const child of children) t.equal((await child.exec(': a; count')).stdout, '1\n');
  }),
);

await t.test('a child of a failed fork ends, though somebody has looked into it', (t) =>
  race(t, { nodes: 2, ...roomFor(1) }, async (stage, worker) => {
    const box = await worker('w1').sandbox({ name: 'r1' });
    const forked = codeOf(box.fork(2));
    await until(stage, () => readyChildren(stage).length === 1);
    await (await worker('operator').attach(readyChildren(stage)[0].created.name)).exec(': peek; count');
    stage.cluster.killMachine(machineOf(stage, box.id));
    t.equal(await forked, 'outcome-unknown');
    await stage.pause(GRACE_MS);
    t.same(liveNames(stage), []);
  }),
);

await t.test('deleting the parent during a fork leaves no child', (t) =>
  race(t, roomFor(2), async (stage, worker) => {
    const box = await worker('w1').sandbox({ name: 'r1' });
    const forked = codeOf(box.fork(4));
    await until(stage, () => readyChildren(stage).length === 1);
    for (const what of ['stopped', 'deleted'] as const) stage.facts.permit('r1', what);
    await worker('operator').delete('r1');
    t.not(await forked, 'no error');
    await stage.pause(30_000);
    t.same(liveNames(stage), []);
  }),
);

await t.test('children that have taken no step outlive the deletion of their parent', (t) =>
  race(t, { nodes: 2 }, async (stage, worker) => {
    const client = worker('w1');
    const children = await (await client.sandbox({ name: 'r1' })).fork(3);
    for (const what of ['stopped', 'deleted'] as const) stage.facts.permit('r1', what);
    await client.delete('r1');
    await stage.pause(60_000);
    for (const child of children) t.equal((await child.exec(': a; count')).stdout, '1\n');
  }),
);

await t.test('a worker that hears late of its fork takes no child from its successor', (t) =>
  race(t, {}, async (stage, worker) => {
    await (await worker('w1').sandbox({ name: 'r1' })).fork(1);
    const { client, process } = stage.cluster.startCaller(stage.cluster.machines[0], 'w2');
    const replay = codeOf((await client.sandbox({ name: 'r1' })).fork(1));
    await until(stage, () => stage.world.paths.counts['step-replayed']);
    process.freeze();
    const [child] = await (await worker('w3').sandbox({ name: 'r1' })).fork(1);
    process.thaw(() => 0);
    t.equal(await replay, 'superseded');
    t.equal((await child.exec(': a; count')).stdout, '1\n');
  }),
);

await t.test('a deposed leader does not get a worker told that its children do not exist', (t) =>
  race(t, { nodes: 3 }, async (stage, worker) => {
    const { machines, store } = stage.cluster;
    const box = await worker('w1').sandbox({ name: 'r1' });
    const horizons = store.streams.map(({ length }) => length);
    await box.fork(8);
    const again = await worker('w2').sandbox({ name: 'r1' });

    for (const machine of machines) if (machine.name !== box.node) machine.horizons = horizons;
    const code = codeOf(again.fork(8));
    await stage.pause(4000);
    for (const machine of machines) machine.horizons = null;
    t.equal(await code, 'no error');
  }),
);

await t.test('a stop does not wait for a long snapshot', (t) =>
  race(t, { costs: { createMs: 60_000 } }, async (stage, worker) => {
    const box = await worker('w1').sandbox({ name: 'r1' });
    const code = codeOf(box.snapshot());
    await until(stage, () => stage.machines[0].boxes.get(box.id).frozen);
    stage.facts.permit('r1', 'stopped');
    await box.stop();
    t.same([await code, stage.machines[0].boxes.size], ['stopped', 0]);
  }),
);

await t.test('a lifetime that runs out while the layer store is away is not blamed on the workload', (t) =>
  race(t, {}, async (stage, worker) => {
    const box = await worker('w1').sandbox({ name: 'r1', lifetimeMs: 20_000 });
    stage.world.layers.up = false;
    const [, behind] = await Promise.allSettled([box.snapshot(), box.exec(': a; count')]);
    t.match(behind, { reason: { code: 'expired', blame: 'caller' } });
  }),
);
