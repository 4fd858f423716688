// What a scale run reports. Times are virtual, apart from those under `real`.
import type { Violation } from '../judge/verdict.js';
import type { Column } from '../world/column.js';
import type { Scenario } from './scenario.js';

export interface Latencies {
  readonly count: number;
  /** Entry n is the n-th percentile, from 0 to 100. Empty if the count is 0. */
  readonly percentilesMs: readonly number[];
}

/** What creating a sandbox and running its first command took, on average over the ramp. */
export interface WorkPerCreation {
  readonly nodes: number;
  /** Calls to ports, messages delivered and entries scanned, heartbeats left out. */
  readonly total: number;
  readonly byKind: Readonly<Record<string, number>>;
  /** Every node hears every other, so this grows with the cluster, and not with the load. */
  readonly heartbeatsPerNodePerSecond: number;
}

/** One virtual second. */
export interface Sample {
  readonly second: number;
  readonly sandboxes: number;
  readonly creations: number;
  readonly appendsPerShardMean: number;
  readonly appendsPerShardMax: number;
  /** On the one stream that holds all the nodes' own journals. */
  readonly nodeAppends: number;
  readonly journalBytes: number;
}

export interface ScaleResult {
  readonly scenario: Scenario;
  readonly seed: number;
  readonly digest: string;
  readonly violations: readonly Violation[];
  readonly sandboxesAtPeak: number;
  readonly created: number;
  readonly steps: number;
  /** Creations that were answered `overloaded`. */
  readonly refused: number;
  readonly rampLatency: Latencies;
  readonly burstLatency: Latencies;
  /** The burst's sandboxes over the time until the last of them was ready. */
  readonly burstPerSecond: number | null;
  /** What a step took beyond its command. */
  readonly stepOverhead: Latencies;
  /** After the burst. */
  readonly sandboxesPerNode: readonly number[];
  /** The run's own, after that of the same load per node on a tenth of the nodes, if there are 20 or more. */
  readonly work: readonly WorkPerCreation[];
  readonly journal: {
    readonly bytes: number;
    readonly bytesPerSandbox: number;
    readonly bytesPerStep: number;
  };
  /** Seconds are counted from the loss of the nodes, and from the return of the workers. */
  readonly recovery: {
    readonly sandboxesLost: number;
    readonly recordedLostAfterSeconds: number | null;
    readonly restartedAfterSeconds: number | null;
    readonly sandboxesResumed: number;
    readonly stepsReplayed: number;
    readonly resumedAfterSeconds: number | null;
  };
  readonly phases: readonly { readonly name: string; readonly second: number }[];
  readonly samples: readonly Sample[];
  readonly real: { readonly seconds: number; readonly cpuSeconds: number; readonly peakMemoryMb: number };
}

export function latenciesOf(microseconds: Column): Latencies {
  const sorted = microseconds.toArray().sort();
  const count = sorted.length;
  const at = (percent: number): number => sorted[Math.max(0, Math.ceil((percent * count) / 100) - 1)]! / 1000;
  return {
    count,
    percentilesMs: count === 0 ? [] : Array.from({ length: 101 }, (_, percent) => at(percent)),
  };
}
