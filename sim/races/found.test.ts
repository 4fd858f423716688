// Faults that seeds have found in the actors, each as the shortest script that shows it.
import t from 'tap';
import { codeOf, race } from '../testing/race.js';

await t.test('output that is read while its step is being forgotten is not garbled by masking', (t) =>
  race(t, { costs: { guestHopMs: 5 } }, async (stage, worker) => {
    const box = await worker('w1').sandbox({ name: 'r1', secrets: { TOKEN: 'ends-in-two' } });
    const texts = new Set<string>();
    // Masking reads around a piece, and the step may be acknowledged between the first read and those.
    for (let readAtMs = 95; readAtMs < 120; readAtMs++) {
      const process = await box.spawn(`: at${readAtMs}; echo one two; sleep 0.1`);
      await stage.pause(readAtMs);
      let text = '';
      for await (const chunk of process.output({ stdoutOffset: 'one '.length })) text += chunk.text;
      texts.add(text);
    }
    t.same([...texts], ['two\n']);
  }),
);

await t.test("a daemon starts though its predecessor's purge lands between two pages of the replay", (t) =>
  race(t, { pageMessages: 2, settings: { compactAfterEntries: 10 } }, async (stage, worker) => {
    const { cluster } = stage;
    const { store } = cluster;
    const [machine] = cluster.machines;
    const [purge, read] = [store.purge.bind(store), store.read.bind(store)];
    const client = worker('w1');
    const gone = await client.sandbox({ name: 'r1' });
    const kept = await client.sandbox({ name: 'r2' });
    stage.facts.permit('r1', 'stopped');
    await gone.stop();

    const latePurge = await new Promise<() => void>((resolve) => {
      store.purge = (key, sequence) => resolve(() => purge(key, sequence));
    });
    cluster.killDaemon(machine);
    store.purge = purge;
    store.read = (key, sequence, limit) => {
      const page = read(key, sequence, limit);
      if (key.startsWith('node.')) latePurge();
      return page;
    };
    const daemon = cluster.startDaemon(machine);

    t.equal((await kept.exec(': a; count')).stdout, '1\n');
    t.equal(daemon.node.report().sandboxes, 1);
  }),
);

await t.test('a deposed leader does not get a caller told that its sandbox does not exist', (t) =>
  race(t, { nodes: 3 }, async (stage, worker) => {
    const { machines, store } = stage.cluster;
    const horizons = store.streams.map(({ length }) => length);
    const client = worker('w1');
    const box = await client.sandbox({ name: 'r1' });
    await box.exec(': a; count');
    const again = await worker('w2').sandbox({ name: 'r1' });

    for (const machine of machines) machine.horizons = horizons;
    const byName = Array.from({ length: 10 }, () => [client.annotate('r1', { n: 1 }), client.history('r1')]);
    const codes = Promise.all([again.exec(': a; count'), ...byName.flat()].map(codeOf));
    await stage.pause(4000);
    for (const machine of machines) machine.horizons = null;
    t.same(new Set(await codes), new Set(['no error']));
  }),
);

await t.test('a shortage during an outage of the store evicts no more sandboxes than it takes', (t) =>
  race(t, { memory: { memoryMb: 2048, swapMb: 0 } }, async (stage, worker) => {
    const { memory } = stage.machines[0];
    for (const name of ['r1', 'r2', 'r3', 'r4']) {
      await (await worker(`${name}.w1`).sandbox({ name })).exec(': a; keep 200');
    }
    await stage.pause(100);
    stage.world.storeUp = false;
    memory.occupy(memory.availableMb - 10);
    await stage.pause(10_000);
    stage.world.storeUp = true;
    await stage.pause(10_000);
    t.equal(stage.facts.live().length, 3);
  }),
);

await t.test('undoing a drain that is not yet stored leaves the node open', (t) =>
  race(t, {}, async (stage, worker) => {
    const { cluster, world } = stage;
    const operator = worker('operator');
    world.storeUp = false;
    const drained = operator.drain('n1');
    await stage.pause(100);
    const undone = operator.drain('n1', { undo: true });
    await stage.pause(100);
    world.storeUp = true;
    await Promise.all([drained, undone]);
    await stage.pause(5000);
    t.equal(cluster.daemons.get(stage.machines[0]).node.report().state, 'serving');
  }),
);
