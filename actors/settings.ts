import { LIMITS } from './protocol/limits.js';

/** What an operator, or the simulator, may tune. */
export interface NodeSettings {
  readonly sandboxesMax: number;
  /** Sandboxes being started at once. Further creations wait in the queue. */
  readonly startingMax: number;
  /** New sandboxes are refused while less memory than this is available. */
  readonly memoryHeadroomMb: number;
  /** Creations that may wait on this node for room anywhere, and for how long. */
  readonly queueMax: number;
  readonly queueWaitMs: number;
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
  memoryHeadroomMb: 256,
  queueMax: 50_000,
  queueWaitMs: 120_000,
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
