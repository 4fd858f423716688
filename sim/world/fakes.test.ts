// The fakes keep the same contracts as the real ports. That is what lets a seed say something about NATS and crun.
import t, { type Test } from 'tap';
import { NODE_INBOX_PREFIX } from '../../actors/protocol/subjects.js';
import {
  blobsContract,
  busContract,
  catalogContract,
  journalContract,
} from '../../journal/testing/contract.js';
import { lifecycleContract } from '../../backends/testing/contract.js';
import { PLAIN_COSTS } from '../testing/race.js';
import { SimBackend } from './backend.js';
import { Broker } from './bus.js';
import { SimCatalog } from './catalog.js';
import { StoreServer } from './journal.js';
import type { Ledger } from './ledger.js';
import { Machine } from './machine.js';
import { SimProcess, Site } from './process.js';
import { Store } from './store.js';
import { SimWorld } from './world.js';

const ledger: Ledger = {
  created() {},
  began() {},
  ended() {},
  acknowledged() {},
  asked() {},
  died() {},
  destroyed() {},
  misused: (problem) => t.fail(problem),
};

/** A world whose time moves on by itself, one task at a time, until the test ends. */
function running(t: Test): { world: SimWorld; process: SimProcess } {
  const world = new SimWorld(
    1,
    { ...PLAIN_COSTS, jitter: 4 },
    { note() {}, threw: (error) => t.error(error) },
  );
  let over = false;
  const turning = (async () => {
    while (!over) await world.scheduler.run(10);
  })();
  t.teardown(() => ((over = true), turning));
  return { world, process: new SimProcess(world.scheduler, new Site('n1')) };
}

function openStore(t: Test): ReturnType<StoreServer['connect']> {
  const { world, process } = running(t);
  return new StoreServer(world, new Store(4, 2 ** 30, 3)).connect(process);
}

await t.test('journal', (t) => journalContract(t, (t) => openStore(t).journal));
await t.test('blobs', (t) => blobsContract(t, (t) => openStore(t).blobs));
await t.test('catalog', (t) => catalogContract(t, () => new SimCatalog()));
await t.test('bus', (t) =>
  busContract(t, (t) => {
    const { world, process } = running(t);
    return new Broker(world).connect(process, NODE_INBOX_PREFIX);
  }),
);
await t.test('backend', (t) =>
  lifecycleContract(t, (t) => {
    const { world, process } = running(t);
    const hardware = { cpus: 1, memoryMb: 1024, sandboxCpus: 0, sandboxMemoryMb: 0 };
    return new SimBackend(new Machine('n1', world, hardware, ledger), process);
  }),
);
