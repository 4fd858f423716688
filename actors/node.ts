import { Desk } from './calls/desk.js';
import { Links } from './calls/links.js';
import { Forks } from './cluster/forks.js';
import { Indexer } from './cluster/indexer.js';
import { Outages } from './cluster/outages.js';
import { Peers } from './cluster/peers.js';
import { Placement } from './cluster/placement.js';
import { Retention } from './cluster/retention.js';

import { Watch } from './cluster/watch.js';
import { forfeit } from './projects/meter.js';
import { Steward } from './projects/steward.js';
import { revokeOrphans } from './credentials/authority.js';
import { Keyring } from './credentials/keyring.js';
import { failure } from './protocol/errors.js';
import type { NodeReport, NodeUsage } from './protocol/info.js';
import { ANY_NODE, ID_PATTERN } from './protocol/subjects.js';
import type { Context, NodePorts } from './runtime/context.js';
import { every, persist, stoppable } from './runtime/patience.js';
import { StoreGauge } from './runtime/store-gauge.js';
import { evicted } from './sandbox/endings.js';
import { Directory } from './server/directory.js';
import { Jobs } from './server/jobs.js';
import { newPlaces } from './server/places.js';
import { serve } from './server/serve.js';
import { usageOf } from './server/usage.js';
import { DEFAULT_SETTINGS, type NodeSettings } from './settings.js';
import { DiskGuard } from './supervisor/disk-guard.js';
import { Reclaimer } from './supervisor/reclaimer.js';
import { Supervisor } from './supervisor/supervisor.js';

export type { NodePorts };

/** The store's use is read once in this many heartbeats. */
const GAUGE_BEATS = 2;

export interface RunningNode {
  report(): NodeReport;
  /** The other nodes that it knows of. */
  peers(): string[];
  /** Measures every sandbox, and lists none. */
  usage(): Promise<NodeUsage>;
  /** Takes no more sandboxes, ends those it has as `evicted`, cleans up, and tells the others that it is gone. */
  leave(): Promise<void>;
  /** Stops serving and cancels its timers. Its sandboxes run on, for the next daemon to adopt. */
  close(): void;
}

function contextFor(
  node: string,
  ports: NodePorts,
  given: Partial<NodeSettings>,
): Context & { stop(): void } {
  if (!ID_PATTERN.test(node) || node === ANY_NODE) {
    throw failure('invalid', `A node's id is 1 to 64 letters, digits, "-" or "_", and is not "${ANY_NODE}".`);
  }
  const { bus, journal, blobs, catalog, archive, backends, images, host, random, logger } = ports;
  const clock = stoppable(ports.clock);
  const chosen = Object.entries(given).filter(([, value]) => value !== undefined);
  const settings = { ...DEFAULT_SETTINGS, ...Object.fromEntries(chosen) };
  return {
    ...{ bus, journal, blobs, catalog, archive, backends, images, host, random, logger, clock },
    cells: ports.cells ?? null,
    recipes: ports.recipes ?? null,
    reached: (path) => ports.reached(path),
    fatal: (error) => ports.fatal(error),
    stop: clock.stop,
    node,
    boot: random.id(),
    settings,
    gauge: new StoreGauge(ports, settings),
    diskGuard: new DiskGuard({
      host,
      clock,
      random,
      logger,
      reached: (path) => ports.reached(path),
      settings,
    }),
  };
}

/** Resolves once the node answers requests. It waits for as long as the journal cannot be reached. */
export async function startNode(
  id: string,
  ports: NodePorts,
  given: Partial<NodeSettings> = {},
): Promise<RunningNode> {
  const context = contextFor(id, ports, given);
  const { settings, gauge } = context;
  const supervisor = new Supervisor(context);
  const reclaimer = new Reclaimer(context, supervisor);
  const peers = new Peers(context);
  const watch = new Watch(context, peers, supervisor.projects);
  const steward = new Steward(context, supervisor, peers, watch);

  const indexer = new Indexer(context);
  const retention = new Retention(context, peers, indexer);
  const placement = new Placement(context, supervisor, peers);
  const directory = new Directory(context, supervisor);
  const forks = new Forks(context, supervisor, placement);
  const keyring = new Keyring(context);
  const desk = new Desk(context, (outcome) => supervisor.tally.countCall(outcome));
  supervisor.raise = (...fork) => forks.raise(...fork);
  supervisor.onRoom = () => placement.pump();

  await supervisor.start();
  await persist(context, 'measure the store', () => gauge.read());
  const stopListening = peers.listen();
  const stopServing = serve({
    context,
    supervisor,
    reclaimer,
    directory,
    placement,
    forks,
    peers,
    watch,
    indexer,
    jobs: new Jobs(context, supervisor.projects),
    outages: new Outages(context, supervisor.membership.roll),
    desk,
    links: new Links(context),
    keyring,
    steward,
    places: newPlaces(),
  });

  let left = false;
  // A heartbeat follows each renewal, so a node that cannot write its journal falls silent and gets no sandboxes.
  every(context, settings.heartbeatMs, 'beat', async () => {
    if (!left) await supervisor.membership.record(null);
    if (left) return;
    peers.announce(supervisor.report());
    watch.renewed();
  });
  every(context, settings.heartbeatMs, 'tend the projects', () => steward.round());
  every(context, settings.tickMs, 'expire sandboxes', () => supervisor.expire());
  every(context, settings.pressureMs, 'reclaim memory', () => reclaimer.round());
  if (supervisor.pool) {
    every(context, settings.pressureMs, 'tend the pool', () => supervisor.pool?.round());
    every(context, settings.tickMs, 'drop abandoned calls', () => desk.dropAbandoned());
  }
  every(context, settings.heartbeatMs, 'revoke for deleted projects', () =>
    revokeOrphans(keyring, supervisor.projects),
  );
  context.diskGuard.watch(supervisor);
  every(context, settings.tickMs, 'measure growth', () => supervisor.growth.round());
  every(context, settings.tickMs, 'drop abandoned creations', () => placement.dropAbandoned());
  every(context, GAUGE_BEATS * settings.heartbeatMs, 'measure the store', () => gauge.read());
  // Not at once: recovery comes first, and until the others are heard every shard looks like this node's.
  context.clock.after(settings.sweepMs, () => {
    every(context, settings.sweepMs, 'purge old trajectories', () => retention.sweep());
  });

  return {
    report: () => supervisor.report(),
    peers: () => peers.all.map(({ node }) => node),
    usage: () => usageOf(supervisor, () => false, 0),
    async leave() {
      await supervisor.leave(evicted('its node was shut down'));
      left = true;
      await forfeit(context, supervisor.projects, id, supervisor.membership.roll.head);
      await supervisor.membership.record({ type: 'left' });
      peers.announce({ node: id, left: true });
    },
    close() {
      stopServing();
      stopListening();
      context.stop();
    },
  };
}
