import { DEFAULT_SETTINGS, type NodeSettings } from '../../actors/settings.js';
import { Dice } from '../world/dice.js';
import { CALL_FAULTS, type CallFault, type Costs } from '../world/world.js';

/** Faults that last for a while, or befall a whole process. */
export const EPISODES = [
  'daemon-crash',
  'daemon-freeze',
  'machine-crash',
  'crash-during-fork',
  'sandbox-death',
  'one-way-partition',
  'split-bus',
  'clock-skew',
  'store-full',
  'store-outage',
  'layer-store-outage',
  'stale-leader',
  'nats-outage',
  'rolling-restart',
  'drain',
  'node-leave',
  'worker-crash',
  'worker-zombie',
  'worker-partition',
  'operator',
  'operator-pause',
  'memory-hog',
  'collection',
] as const;
export type Episode = (typeof EPISODES)[number];

/** Cases of the faults above that a campaign must also have met. */
const VARIANTS = [
  'crash-during-write',
  'frozen-past-grace',
  'machine-dead-for-good',
  'index-deleted',
  'worker-back-after-hours',
  'worker-diverging',
  'host-oom-kill',
  'layer-collected',
] as const;

export const FAULT_KINDS = [...CALL_FAULTS, ...EPISODES, ...VARIANTS] as const;
export type FaultKind = (typeof FAULT_KINDS)[number];

export const THREE_HOURS_MS = 3 * 3_600_000;

/** All that a seed decides before its run begins. */
export interface Plan {
  readonly seed: number;
  readonly nodes: number;
  readonly shards: number;
  readonly pageMessages: number;
  readonly rollouts: number;
  /** All the rollouts begin at once, on one node and in one shard. */
  readonly crowded: boolean;
  /** Rollouts take snapshots and fork. */
  readonly forking: boolean;
  /** Beside the rollouts, a team works under a quota. */
  readonly tenants?: boolean;
  /** Of each machine. */
  readonly memory: { readonly memoryMb: number; readonly swapMb: number };
  /** Most times are multiples of the heartbeat, so that a run of hours costs no more than one of minutes. */
  readonly settings: NodeSettings;
  readonly costs: Costs;
  readonly stormMs: number;
  readonly episodes: readonly Episode[];
  readonly episodeGapMs: number;
  readonly odds: Partial<Record<CallFault, number>>;
  readonly skewMsMax: number;
  /** Whether a crashed worker may stay away for three hours. */
  readonly slow: boolean;
  readonly idleTimeoutMs: number;
  /** How long the SDK retries before it gives up. */
  readonly retryForMs: number;
}

export function drawPlan(seed: number): Plan {
  const dice = new Dice(seed, 'plan');
  const slow = dice.chance(0.08);
  const beatMs = slow ? 60_000 : 1000;
  const beats = (low: number, high: number): number => dice.integer(low, high) * beatMs;
  const graceMs = beats(14, 24);
  const episodeShare = dice.pick([0.15, 0.4, 0.8]);
  const callShare = dice.pick([0, 0.4, 0.8]);
  const episodes = EPISODES.filter(() => dice.chance(episodeShare));
  // A kind that is listed again strikes more often.
  if (slow) episodes.push('worker-crash', 'worker-crash', 'worker-crash');
  if (dice.chance(0.25)) episodes.push('daemon-crash', 'daemon-crash', 'machine-crash');
  const crowded = !slow && dice.chance(0.15);
  if (crowded) episodes.push('rolling-restart', 'rolling-restart', 'daemon-crash');
  const small = !crowded && dice.chance(0.4);
  if (small && dice.chance(0.5)) episodes.push('memory-hog', 'memory-hog');
  if (dice.chance(0.2)) episodes.push('operator-pause', 'operator-pause');
  const forking = !crowded && dice.chance(0.4);
  if (forking && dice.chance(0.6)) episodes.push('daemon-crash', 'daemon-crash', 'worker-zombie');
  if (forking && dice.chance(0.6))
    episodes.push('crash-during-fork', 'crash-during-fork', 'crash-during-fork');
  if (forking && dice.chance(0.5)) episodes.push('collection', 'collection', 'collection');
  return {
    seed,
    crowded,
    forking,
    tenants: !slow && !crowded && new Dice(seed, 'tenancy').chance(0.3),
    memory: { memoryMb: small ? dice.pick([1024, 1280]) : 65_536, swapMb: dice.pick([0, 0, 300, 16_384]) },
    nodes: crowded ? 1 : dice.pick(small ? [1, 1, 2] : [1, 2, 2, 3, 3, 3, 4]),
    shards: crowded ? 1 : dice.integer(1, 3),
    pageMessages: dice.pick([2, 10, 1000]),
    rollouts: crowded ? 11 : dice.integer(3, forking ? 5 : 8),
    settings: {
      ...DEFAULT_SETTINGS,
      sandboxesMax: dice.pick(slow || crowded || small ? [20] : [1, 2, 4, 20, 20]),
      startingMax: dice.pick([1, 2, 64]),
      queueMax: dice.pick([1, 3, 100]),
      queueWaitMs: beats(3, 30),
      heartbeatMs: beatMs,
      graceMs,
      retentionMs: dice.chance(0.3) ? beats(80, 120) : DEFAULT_SETTINGS.retentionMs,
      sweepMs: beats(5, 15),
      tickMs: beatMs,
      pressureMs: beatMs / 2,
      growthMs: beats(1, 5),
      prefetch: dice.chance(0.7),
      compactAfterEntries: dice.pick([2, 5, 1000]),
    },
    costs: {
      hopMs: dice.spread(0.1, 20),
      jitter: dice.pick([1.5, 4, 10]),
      appendBusyMs: 0.07,
      daemonBusyMs: 0.07,
      storeTimeoutMs: dice.pick([1000, 2000]),
      lateMs: dice.pick([500, 3000, 6000]),
      deadClientMs: beats(2, 20),
      createMs: dice.spread(5, 200),
      createBusyMs: 10,
      destroyMs: dice.spread(2, 100),
      guestHopMs: dice.spread(0.05, 2),
    },
    stormMs: beats(30, 70),
    episodes,
    episodeGapMs: beats(2, 8),
    odds: Object.fromEntries(
      CALL_FAULTS.filter(() => dice.chance(callShare)).map((kind) => [
        kind,
        kind.startsWith('rest-call')
          ? dice.between(0.1, 0.4)
          : dice.spread(0.01, kind === 'backend-failure' ? 0.05 : 0.12),
      ]),
    ),
    skewMsMax: episodes.includes('clock-skew') ? dice.pick([beatMs, 2 * graceMs]) : 0,
    slow,
    idleTimeoutMs: slow ? THREE_HOURS_MS + beats(20, 40) : beats(60, 100),
    retryForMs: dice.pick([8, 40, 600]) * beatMs,
  };
}
