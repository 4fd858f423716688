import { startNode, type RunningNode } from '../../actors/node.js';
import type { Logger } from '../../actors/ports/world.js';
import { messageOf } from '../../actors/protocol/errors.js';
import { DEFAULTS } from '../../actors/protocol/limits.js';
import { failure } from '../../actors/protocol/errors.js';
import { NODE_INBOX_PREFIX, inboxPrefix } from '../../actors/protocol/subjects.js';
import type { NodeSettings } from '../../actors/settings.js';
import { createClient, type Client } from '../../sdk/client/client.js';
import { SimBackend } from './backend.js';
import { Broker } from './bus.js';
import { simCells, type CellLedger } from './cells.js';
import { SimImages } from './images.js';
import { StoreServer } from './journal.js';
import type { Machine } from './machine.js';
import { SimProcess, type Site } from './process.js';
import type { Store } from './store.js';
import type { SimWorld } from './world.js';

export interface Daemon {
  readonly process: SimProcess;
  readonly images: SimImages;
  /** Null until it answers requests. */
  node: RunningNode | null;
}

export interface Caller {
  /** What the journal records as the caller of its steps. */
  readonly name: string;
  readonly process: SimProcess;
  readonly client: Client;
}

/** The real nodes and the real SDK, wired to simulated ports. */
export class Cluster {
  readonly broker: Broker;
  /** The daemons that run now. */
  readonly daemons = new Map<Machine, Daemon>();
  /** Called after a daemon has ended itself. */
  onFatal: (machine: Machine, error: Error) => void = () => {};
  /** Daemons that start while this is set take calls. */
  cellLedger: CellLedger | null = null;
  private readonly server: StoreServer;
  private processes = 0;

  constructor(
    readonly world: SimWorld,
    readonly store: Store,
    readonly machines: readonly Machine[],
    readonly settings: Partial<NodeSettings>,
  ) {
    this.broker = new Broker(world);
    this.server = new StoreServer(world, store);
  }

  startDaemon(machine: Machine): Daemon {
    const { world } = this;
    const process = new SimProcess(world.scheduler, machine, world.costs.daemonBusyMs);
    const images = new SimImages(world, process);
    const daemon: Daemon = { process, images, node: null };
    this.daemons.set(machine, daemon);
    const backend = new SimBackend(machine, process, images);
    const ports = {
      ...this.server.connect(process),
      clock: process,
      random: world.dice(`process ${++this.processes}`),
      logger: this.loggerOf(machine),
      reached: world.paths.add.bind(world.paths),
      bus: this.broker.connect(process, NODE_INBOX_PREFIX),
      catalog: machine.catalog,
      backends: [backend],
      cells: this.cellLedger && simCells(process, backend, this.cellLedger),
      images,
      archive: { ask: () => Promise.reject(failure('unsupported', 'A simulated node has no search index.')) },
      host: machine,
      fatal: (error: Error): void => {
        if (!process.alive) return;
        this.killDaemon(machine);
        this.onFatal(machine, error);
      },
    };
    startNode(machine.name, ports, this.settings).then(
      (node) => (daemon.node = node),
      (error) => world.observer.threw(error),
    );
    return daemon;
  }

  /** Like SIGKILL. NATS sees the connection close after `noticedInMs`. */
  killDaemon(machine: Machine, noticedInMs = 0): void {
    const daemon = this.daemons.get(machine);
    if (!daemon) return;
    this.daemons.delete(machine);
    daemon.process.crash();
    this.world.scheduler.after(noticedInMs, () => this.broker.disconnect(daemon.process));
  }

  killMachine(machine: Machine): void {
    this.killDaemon(machine, this.world.costs.deadClientMs);
    machine.losePower();
  }

  startCaller(site: Site, name: string, retryForMs?: number, project: string = DEFAULTS.project): Caller {
    const process = new SimProcess(this.world.scheduler, site);
    const client = createClient({
      transport: this.broker.connect(process, inboxPrefix(project)),
      project,
      clock: process,
      random: this.world.dice(`process ${++this.processes}`),
      caller: name,
      retryForMs,
    });
    return { name, process, client };
  }

  private loggerOf(machine: Machine): Logger {
    const write =
      (level: string): Logger['info'] =>
      ({ err, ...facts }, message) => {
        const cause = err === undefined ? '' : ` (${messageOf(err)})`;
        this.world.observer.note(machine.name, `${level}: ${message}${cause} ${JSON.stringify(facts)}`);
        // The actors catch and log what one sandbox throws, which would hide a plain bug.
        const kind = err instanceof Error ? err.name : '';
        if (/^(Type|Range|Reference|Assertion)Error$/.test(kind)) this.world.observer.threw(err);
      };
    return { debug() {}, info: write('info'), warn: write('warning'), error: write('error') };
  }
}
