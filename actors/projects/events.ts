// The journal of projects. These shapes are stored. Each event gives a thing's whole new value, so the journal can be
// compacted by saying everything again, in pieces, while other nodes go on writing.
import type { Quota } from '../protocol/projects.js';
import type { Use } from './amounts.js';

export interface ProjectRecord {
  readonly id: string;
  readonly name: string;
  readonly parent: string;
  readonly uid: string;
  readonly createdAtMs: number;
  readonly expiresAtMs: number | null;
  /** Nothing is created in it, and its record goes once no node has a sandbox of it. */
  readonly closing: boolean;
  readonly quota: Readonly<Quota>;
  /** The most network that its sandboxes may have. */
  readonly allow?: readonly string[] | null;
}

/** The creations that a project had in hand at some time. */
export type Bucket = readonly [creations: number, atMs: number];

export type TreeEvent =
  | { readonly type: 'project'; readonly record: ProjectRecord }
  /** It has no children and no shares left. */
  | { readonly type: 'removed'; readonly id: string }
  /** All that one node runs, or is about to run, of one project. */
  | { readonly type: 'share'; readonly id: string; readonly node: string; readonly use: Use }
  | { readonly type: 'bucket'; readonly id: string; readonly bucket: Bucket | null }
  /** A sequence of the node's own journal. Whoever knows only an earlier one may not change the node's shares. */
  | { readonly type: 'term'; readonly node: string; readonly term: number };

export type ProjectEvent =
  | TreeEvent
  | { readonly type: 'restating' }
  /** All that still holds has been said since sequence `from`, and what is before that may be purged. */
  | { readonly type: 'restated'; readonly from: number };
