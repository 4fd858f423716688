// The faults. Each strikes at once, lasts until the cluster has made progress or taken over, and is then undone.
import { GRACE_MS } from './machines.js';
import type { Cut } from './network.js';
import { HOSTS, NODES, SERVERS, type Host } from './site.js';
import type { Stage } from './stage.js';
import type { Worker } from './workers.js';

/** The worker holds a live sandbox on the node. */
export interface Victims {
  readonly worker: Worker;
  readonly node: Host;
  readonly server: Host;
}

/** A fault that is in force. */
export interface Struck {
  readonly victim: string;
  readonly last: () => Promise<unknown>;
  readonly undo: () => unknown;
}

type Fault = (stage: Stage, victims: Victims) => Struck | Promise<Struck>;

const STEPS = 30;
/** A brief fault may stop all progress. This ends it well within the grace time. */
const BRIEF_MS = GRACE_MS / 3;
/** Long enough for NATS to elect new leaders. */
const ELECTION_MS = 10_000;

const briefly = (stage: Stage) => () => stage.progress(STEPS, BRIEF_MS);
const throughElection = (stage: Stage) => () => stage.progress(3 * STEPS, ELECTION_MS);
const untilTakenOver = (stage: Stage, node: Host) => () =>
  stage.until(`${node} is taken over`, () => stage.witness.isTakenOver(node));

const others = (host: Host): Host[] => HOSTS.filter((other) => other !== host);
const deaf = (host: Host, to: readonly Host[] = others(host)): Cut[] => to.map((other) => [other, host]);
const mute = (host: Host, to: readonly Host[] = others(host)): Cut[] => to.map((other) => [host, other]);

async function cut({ network }: Stage, victim: Host, cuts: Cut[], last: Struck['last']): Promise<Struck> {
  return { victim, last, undo: await network.cut(cuts) };
}

async function kill({ machines }: Stage, victim: Host, last: Struck['last']): Promise<Struck> {
  await machines.program(victim).kill();
  return { victim, last, undo: () => machines.start(victim) };
}

function freeze({ machines }: Stage, victim: Host, last: Struck['last']): Struck {
  const program = machines.program(victim);
  program.freeze();
  return { victim, last, undo: () => program.thaw() };
}

const WORKER_FAULTS = {
  async 'worker-killed'(stage, { worker }) {
    await worker.program.kill();
    return { victim: worker.name, last: briefly(stage), undo: () => stage.workers.start(worker.job) };
  },
  /** It wakes once its successor has been given an answer. */
  'worker-frozen'(stage, { worker }) {
    const { workers } = stage;
    worker.program.freeze();
    workers.retire(worker);
    const { name } = workers.start(worker.job);
    const resumed = (): boolean =>
      workers.told.some((told) => told.worker === name && told.type === 'answer');
    const last = (): Promise<void> => stage.until(`worker ${name} resumes`, resumed).then(briefly(stage));
    return { victim: worker.name, last, undo: () => worker.program.thaw() };
  },
  /** Their requests arrive, and the replies do not. */
  'workers-deaf': (stage) => cut(stage, 'workers', deaf('workers'), briefly(stage)),
} satisfies Record<string, Fault>;

const NODE_FAULTS = {
  'daemon-killed': (stage, { node }) => kill(stage, node, briefly(stage)),
  'daemon-frozen': (stage, { node }) => freeze(stage, node, briefly(stage)),
  /** Its appends land, and their acknowledgements do not. */
  'node-deaf': (stage, { node }) => cut(stage, node, deaf(node), briefly(stage)),
  /** Its appends land late. */
  'node-mute': (stage, { node }) => cut(stage, node, mute(node), briefly(stage)),
  'node-cut-off': (stage, { node }) =>
    cut(stage, node, [...deaf(node), ...mute(node)], untilTakenOver(stage, node)),
  'owner-frozen': (stage, { node }) => freeze(stage, node, untilTakenOver(stage, node)),
  /** The network goes first: a machine that dies closes no connection. */
  async 'machine-dies'(stage, { node }) {
    const mend = await stage.network.cut([...deaf(node), ...mute(node)]);
    await stage.machines.powerOff(node);
    const undo = (): Promise<void> => mend().then(() => stage.machines.start(node));
    return { victim: node, last: untilTakenOver(stage, node), undo };
  },
} satisfies Record<string, Fault>;

const peersOf = (server: Host): Host[] => SERVERS.filter((other) => other !== server);

const NATS_FAULTS = {
  'nats-killed': (stage, { server }) => kill(stage, server, throughElection(stage)),
  'nats-frozen': (stage, { server }) => freeze(stage, server, throughElection(stage)),
  /** From the other servers only. Its clients stay with it. */
  'nats-cut-off': (stage, { server }) =>
    cut(
      stage,
      server,
      [...deaf(server, peersOf(server)), ...mute(server, peersOf(server))],
      throughElection(stage),
    ),
  'nats-deaf': (stage, { server }) =>
    cut(stage, server, deaf(server, peersOf(server)), throughElection(stage)),
  /**
   * All three are killed, for longer than the grace time. One node finds its way back after the others, who would
   * fence it at once if they counted the outage against it.
   */
  async 'nats-outage'(stage, { node }) {
    const last = (): Promise<void> => stage.progress(Infinity, 1.2 * GRACE_MS);
    const each = await Promise.all(SERVERS.map((server) => kill(stage, server, last)));
    const undo = async (): Promise<void> => {
      const mend = await stage.network.cut(mute(node));
      const startedAtMs = Date.now();
      for (const server of each) server.undo();
      await stage.until('a node is back', () =>
        NODES.some((any) => stage.witness.servesSince(any, startedAtMs)),
      );
      await stage.progress(Infinity, GRACE_MS / 4);
      await mend();
    };
    return { victim: 'all servers', last, undo };
  },
} satisfies Record<string, Fault>;

const BY_KIND = { ...WORKER_FAULTS, ...NODE_FAULTS, ...NATS_FAULTS };
export type FaultKind = keyof typeof BY_KIND;
export const FAULTS: Record<FaultKind, Fault> = BY_KIND;

/** Faults of different groups can be in force together. */
export const FAULT_GROUPS = [WORKER_FAULTS, NODE_FAULTS, NATS_FAULTS].map(Object.keys) as FaultKind[][];
