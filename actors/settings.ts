import { LIMITS } from './protocol/limits.js';

/** What an operator, or the simulator, may tune. */
export interface NodeSettings {
  readonly sandboxesMax: number;
  /** Sandboxes being started at once. Further creations wait in the queue. */
  readonly startingMax: number;
  /**
   * New sandboxes and steps are held back while less memory than this is available, and reclaiming begins at twice
   * as much. Null: a sixteenth of the node's memory, and at least 256 MiB.
   */
  readonly memoryHeadroomMb: number | null;
  /**
   * New sandboxes are held back while less disk than this is free, and those that are filling it are stopped below
   * twice as much. Null: an eighth of the disk, and at most 1 GiB.
   */
  readonly diskHeadroomMb: number | null;
  /** What a sandbox without `diskMb` may hold and never be blamed. Null: a quarter of the disk, and at most 10 GiB. */
  readonly diskAllowanceMb: number | null;
  /** How many times over the node's memory and cores may be asked for. Null: measured use alone decides. */
  readonly memoryOvercommit: number | null;
  readonly cpuOvercommit: number | null;
  /** For this long a new sandbox is expected to grow: to what older ones use, and at least to `growthMbMin`. */
  readonly growthMs: number;
  readonly growthMbMin: number;
  /** How often memory and disk are looked at. */
  readonly pressureMs: number;
  /** Whether a paused sandbox's memory is read back before it wakes. */
  readonly prefetch: boolean;
  /** Creations that may wait on this node for room anywhere, and for how long. */
  readonly queueMax: number;
  readonly queueWaitMs: number;
  /** Calls that run at once. Null: four for each core. Further ones wait, for up to `queueWaitMs`. */
  readonly callsMax: number | null;
  readonly callQueueMax: number;
  /** How long a warm container is kept without a call. */
  readonly cellIdleMs: number;
  readonly heartbeatMs: number;
  /** A node that neither beats nor writes for this long is fenced, and its sandboxes are lost. */
  readonly graceMs: number;
  /** How long a finished trajectory is kept after its last event. */
  readonly retentionMs: number;
  /** How often the node looks for trajectories to purge. */
  readonly sweepMs: number;
  /** How often it looks for sandboxes to expire. */
  readonly tickMs: number;
  /** Shares of the store past which new sandboxes, and then new steps, are refused. */
  readonly storeUsedForSandboxes: number;
  readonly storeUsedForSteps: number;
  /** The node's own journal is compacted after this many entries, or as many as it has sandboxes. */
  readonly compactAfterEntries: number;
  readonly journalBytesMax: number;
}

export const DEFAULT_SETTINGS: NodeSettings = {
  sandboxesMax: 4000,
  startingMax: 64,
  memoryHeadroomMb: null,
  diskHeadroomMb: null,
  diskAllowanceMb: null,
  memoryOvercommit: null,
  cpuOvercommit: null,
  growthMs: 5000,
  growthMbMin: 16,
  pressureMs: 100,
  prefetch: true,
  queueMax: 50_000,
  queueWaitMs: 120_000,
  callsMax: null,
  callQueueMax: 10_000,
  cellIdleMs: 60_000,
  heartbeatMs: 1000,
  graceMs: 60_000,
  retentionMs: 7 * 24 * 3_600_000,
  sweepMs: 60_000,
  tickMs: 1000,
  storeUsedForSandboxes: 0.8,
  storeUsedForSteps: 0.95,
  compactAfterEntries: 1000,
  journalBytesMax: LIMITS.journalBytes,
};
