// Collections at the moments that seeds seldom meet.
import t from 'tap';
import type { Client } from '../../sdk/client/client.js';
import type { Stage } from '../chaos/stage.js';
import { codeOf, race } from '../testing/race.js';

const imagesOf = ({ cluster, machines }: Stage) => cluster.daemons.get(machines[0]).images;
const read = async (client: Client, image: string): Promise<string> =>
  Buffer.from(await (await client.sandbox({ image })).files.read('/made')).toString();

/** Stops the port's calls of `method` after the first `skipped`. Resolves at the first, with what lets all go on. */
function stopAt(port: object, method: string, skipped = 0): Promise<() => void> {
  const original = port[method];
  let goOn: () => void;
  const gate = new Promise<void>((resolve) => (goOn = resolve));
  return new Promise((reached) => {
    port[method] = async (...given: unknown[]) => {
      if (skipped-- <= 0) {
        reached(goOn);
        await gate;
      }
      return original.apply(port, given);
    };
  });
}

/** Gives the id of an image that no trajectory keeps. */
async function makeImage(stage: Stage, client: Client, text: string, name?: string): Promise<string> {
  const box = await client.sandbox({ name: text });
  await box.files.write('/made', text);
  const id = await box.snapshot({ name });
  for (const what of ['stopped', 'deleted'] as const) stage.facts.permit(text, what);
  await client.delete(text);
  await stage.pause(5000);
  return id;
}

for (const [moment, method, skipped] of [
  ['condemns', 'condemn', 0],
  ['reads the holds again', 'held', 1],
  ['takes the first item', 'take', 0],
] as const) {
  await t.test(`a sandbox keeps an image that it got just before a collection ${moment}`, (t) =>
    race(t, {}, async (stage, worker) => {
      const client = worker('w1');
      const id = await makeImage(stage, client, 'old');
      const stopped = stopAt(imagesOf(stage).sweeper, method, skipped);
      const report = client.images.gc();
      const goOn = await stopped;
      await read(client, id);
      // By then its hold is gone.
      await stage.pause(100);
      goOn();
      t.match(await report, { layers: 0, records: 0 });
      t.equal(await read(client, id), 'old');
    }),
  );
}

await t.test('a collection leaves the layer of a snapshot that is not yet recorded', (t) =>
  race(t, {}, async (stage, worker) => {
    const client = worker('w1');
    const stopped = stopAt(imagesOf(stage), 'save');
    const id = makeImage(stage, client, 'new', 'kept');
    const goOn = await stopped;
    const report = await client.images.gc();
    goOn();
    t.match(report, { layers: 0, heldLayers: 1 });
    t.equal(await read(client, await id), 'new');
  }),
);

await t.test(
  'a creation follows a name that was moved, and its old layer collected, after the look-up',
  (t) =>
    race(t, {}, async (stage, worker) => {
      const client = worker('w1');
      await makeImage(stage, client, 'old', 'task');
      await makeImage(stage, client, 'new', 'next');
      const stopped = stopAt(imagesOf(stage), 'keep');
      const text = read(client, 'task');
      const goOn = await stopped;
      const { layers } = stage.world;
      layers.name('task', layers.names.get('next'));
      t.match(await client.images.gc(), { layers: 1 });
      goOn();
      t.equal(await text, 'new');
    }),
);

await t.test('a collection that reads from a deposed leader takes nothing', (t) =>
  race(t, { nodes: 2 }, async (stage, worker) => {
    const { machines, store } = stage.cluster;
    const horizons = store.streams.map(({ length }) => length);
    const box = await worker('w1').sandbox({ name: 'r1' });
    await box.files.write('/made', 'needed');
    const id = await box.snapshot();
    await stage.pause(1000);

    for (const machine of machines) machine.horizons = horizons;
    const report = codeOf(worker('operator').images.gc());
    await stage.pause(5000);
    for (const machine of machines) machine.horizons = null;
    await report;
    t.equal(await read(worker('w2'), id), 'needed');
  }),
);

await t.test('what a collection had condemned when its daemon died can be used, and goes in the next', (t) =>
  race(t, {}, async (stage, worker) => {
    const { cluster, machines } = stage;
    const client = worker('w1');
    const used = await makeImage(stage, client, 'used');
    await makeImage(stage, client, 'unused');
    const stopped = stopAt(imagesOf(stage).sweeper, 'take');
    const report = codeOf(client.images.gc());
    await stopped;
    cluster.killDaemon(machines[0]);
    const again = stopAt(cluster.startDaemon(machines[0]).images.sweeper, 'layers');
    t.equal(await read(client, used), 'used');
    void again.then((goOn) => goOn());
    await report;
    await client.images.gc();
    t.same([stage.layers.garbage(), stage.world.layers.layers.size], [[], 2]);
  }),
);

await t.test("a snapshot stays for its trajectory's retention time, and no longer", (t) =>
  race(t, { settings: { retentionMs: 60_000 } }, async (stage, worker) => {
    const client = worker('w1');
    const box = await client.sandbox({ name: 'r1' });
    await box.files.write('/made', 'kept');
    const id = await box.snapshot();
    stage.facts.permit('r1', 'stopped');
    await box.stop();
    await stage.pause(30_000);
    t.match(await client.images.gc(), { layers: 0 });
    while (!stage.facts.attempts.get(box.id).purged) await stage.pause(10_000);
    t.match(await client.images.gc(), { layers: 1, records: 1 });
    t.equal(await codeOf(client.sandbox({ image: id })), 'not-found');
  }),
);
