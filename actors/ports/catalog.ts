import type { Labels } from '../protocol/fields.js';
import type { SandboxInfo, SandboxStatus } from '../protocol/info.js';
import type { JournalKey } from '../protocol/subjects.js';

export interface CatalogRow {
  readonly key: JournalKey;
  /** The latest attempt. Null if the journal holds only markers. */
  readonly sandbox: SandboxInfo | null;
  /** When the last entry was written, if no attempt is live. Retention counts from here. */
  readonly finishedAtMs: number | null;
}

export interface CatalogQuery {
  readonly project: string;
  /** All must match. */
  readonly labels: Labels;
  readonly statuses: readonly SandboxStatus[] | null;
  /** Rows come in the order of (createdAtMs, key), and start after this pair. */
  readonly after: { readonly createdAtMs: number; readonly key: JournalKey } | null;
  /** Turns that order round. */
  readonly newestFirst?: boolean;
  readonly limit: number;
}

/** A node's own index of the journals. It can be deleted at any time, and is then rebuilt. */
export interface Catalog {
  /** The sequence up to which the shard is indexed, or 0. */
  cursor(shard: number): number;
  get(key: JournalKey): CatalogRow | null;
  /** Replaces the rows and moves the cursor, all or nothing. */
  save(shard: number, cursor: number, rows: readonly CatalogRow[]): void;
  remove(key: JournalKey): void;
  /** Only rows that have a sandbox. */
  list(query: CatalogQuery): CatalogRow[];
  /** Keys of the shard whose `finishedAtMs` is before `atMs`, oldest first. */
  finishedBefore(shard: number, atMs: number, limit: number): JournalKey[];
}
