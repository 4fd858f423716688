import type { Replies, Request } from '../protocol/operations.js';

export type ArchiveOperation = 'rollouts' | 'jobs' | 'search';

/** A node's index of summaries and steps. It follows the journal by itself, and never holds up its caller's thread. */
export interface Archive {
  /** Answers within seconds, from that project only. Rejects with a RollboxError. */
  ask<O extends ArchiveOperation>(project: string, operation: O, request: Request<O>): Promise<Replies[O]>;
}
