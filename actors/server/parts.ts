import type { Desk } from '../calls/desk.js';
import type { Links } from '../calls/links.js';
import type { Line } from '../cluster/fair-queue.js';
import type { Forks } from '../cluster/forks.js';
import type { Indexer } from '../cluster/indexer.js';
import type { Outages } from '../cluster/outages.js';
import type { Peers } from '../cluster/peers.js';
import type { Placement } from '../cluster/placement.js';

import type { Watch } from '../cluster/watch.js';
import type { Commons } from '../projects/commons.js';
import type { Steward } from '../projects/steward.js';
import type { Keyring } from '../credentials/keyring.js';
import type { Credential } from '../credentials/records.js';
import type { Operation, Replies, Request } from '../protocol/operations.js';
import type { Context } from '../runtime/context.js';
import type { Reclaimer } from '../supervisor/reclaimer.js';
import type { Supervisor } from '../supervisor/supervisor.js';
import type { Directory } from './directory.js';
import type { Jobs } from './jobs.js';

/** The parts of a node that its request handlers use. */
export interface Parts {
  readonly context: Context;
  readonly supervisor: Supervisor;
  readonly reclaimer: Reclaimer;
  readonly directory: Directory;
  readonly placement: Placement;
  readonly forks: Forks;
  readonly peers: Peers;
  readonly watch: Watch;

  readonly indexer: Indexer;
  readonly jobs: Jobs;
  readonly outages: Outages;
  readonly desk: Desk;
  readonly links: Links;
  readonly keyring: Keyring;
  readonly steward: Steward;
  /** Places for requests: all that the node holds, those that search, and those that measure a disk. */
  readonly places: Readonly<Record<'requests' | 'searches' | 'walks', Commons>>;
}

export function lineOf({ supervisor }: Parts, project: string): Line {
  return supervisor.projects.tree.lineOf(project);
}

/**
 * `project` comes from the subject, and the caller may act in it. `holder` is the caller's credential, and null for the
 * operator. A handler refuses by throwing a RollboxError.
 */
export type Handler<O extends Operation> = (
  parts: Parts,
  project: string,
  request: Request<O>,
  holder: Credential | null,
) => Promise<Replies[O]>;

/** How long a request that names no `waitMs` is held. */
export const DEFAULT_WAIT_MS = 10_000;
/** How long a reply waits for work that goes on without it, such as a clean-up. */
export const LINGER_MS = 2000;
