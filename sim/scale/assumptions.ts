// What the scale scenario takes things to cost. The simulator measures none of these: it is given them.
import type { Costs } from '../world/world.js';

export const ASSUMPTIONS = {
  createMs: {
    value: 15,
    what: 'ms to start one container',
    basis: 'npm run bench, on 2 cores',
  },
  creationsPerSecondPerNode: {
    value: 160,
    what: 'containers that one node starts a second',
    basis: 'npm run bench, on 2 cores, and not scaled up for larger nodes',
  },
  destroyMs: { value: 15, what: 'ms to remove one container', basis: 'a guess: as long as starting it' },
  roundTripMs: {
    value: 0.35,
    what: 'ms for a request and its reply, or for an append',
    basis: 'measured on loopback, without replication',
  },
  appendsPerSecondPerShard: {
    value: 15_000,
    what: 'appends that one shard stores a second',
    basis: 'measured with one server, without replication',
  },
  messagesPerSecondPerNode: {
    value: 15_000,
    what: 'requests and answers that one daemon handles a second',
    basis: 'a guess: as many as one client appends',
  },
} as const;

export type AssumedCosts = Readonly<Record<keyof typeof ASSUMPTIONS, number>>;

const JITTER = 1.5;

/** Each delay is drawn evenly around its assumed mean. */
export function costsOf(assumed: AssumedCosts): Costs {
  const floorOf = (meanMs: number): number => (2 * meanMs) / (1 + JITTER);
  return {
    jitter: JITTER,
    hopMs: floorOf(assumed.roundTripMs / 2),
    appendBusyMs: 1000 / assumed.appendsPerSecondPerShard,
    daemonBusyMs: 1000 / assumed.messagesPerSecondPerNode,
    createMs: floorOf(assumed.createMs),
    createBusyMs: 1000 / assumed.creationsPerSecondPerNode,
    destroyMs: floorOf(assumed.destroyMs),
    guestHopMs: 0.05,
    storeTimeoutMs: 5000,
    deadClientMs: 20_000,
    lateMs: 1000,
  };
}
