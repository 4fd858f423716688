// Brings a search index up to date with the journal.
import { setImmediate as nextTurn } from 'node:timers/promises';
import Sqlite from 'better-sqlite3';
import pLimit from 'p-limit';
import type { Stored } from '../../actors/ports/journal.js';
import type { Logger } from '../../actors/ports/world.js';
import type { Entry, JournalEvent } from '../../actors/protocol/events.js';
import { projectOf, type JournalKey } from '../../actors/protocol/subjects.js';
import { decodeEntry } from '../../actors/runtime/entries.js';
import { fromStore } from '../../actors/runtime/patience.js';
import type { Store } from '../index.js';
import type { Extent } from '../jetstream/census.js';
import { Batch, latestOf } from './batch.js';
import { Damage, type Tables } from './tables.js';
import { blobsOf, blobText } from './text.js';

/** What one transaction takes on. They bound memory, and how long questions wait for their turn. */
const ENTRIES_AT_ONCE = 2500;
const BLOBS_AT_ONCE = 100;
const REMOVALS_AT_ONCE = 200;
const READS_AT_ONCE = 8;

export type Followed = Pick<Store, 'journal' | 'blobs' | 'census' | 'clusterId'>;

interface Cursor {
  readonly sequence: number;
  /** The shard's count of purged messages when purged trajectories were last looked for. */
  readonly removed: number;
}

interface Item {
  readonly stored: Stored;
  readonly entry: Entry<JournalEvent>;
  readonly blobs: Map<string, string>;
  /** What the index holds of this journal was purged before the entry was written. */
  afresh: boolean;
}

export class Follower {
  /** In journal sequences, of the catching up that is under way. */
  progress = { done: 0, total: 0 };

  constructor(
    private readonly tables: Tables,
    private readonly store: Followed,
    private readonly logger: Logger,
  ) {}

  /** Takes in all that was written, deleted or purged before this call. One call at a time. */
  async catchUp(): Promise<void> {
    const { journal, census } = this.store;
    const shards = Array.from({ length: journal.shardCount }, (_, shard) => shard);
    const extents = await fromStore(Promise.all(shards.map((shard) => census.extent(shard))));
    const behind = extents.map(({ last }, shard) => last - this.cursor(shard).sequence);
    if (behind.some((count) => count < 0)) throw new Damage('it is ahead of the journal, as after a restore');
    this.progress = { done: 0, total: behind.reduce((sum, count) => sum + count, 0) };
    for (const [shard, extent] of extents.entries()) {
      if (extent.removed !== this.cursor(shard).removed) await this.dropPurged(shard, extent);
      await this.read(shard, extent);
    }
  }

  private cursor(shard: number): Cursor {
    const cursor = this.tables.row<Cursor>('SELECT sequence, removed FROM cursors WHERE shard = ?', shard);
    return cursor ?? { sequence: 0, removed: 0 };
  }

  /** The work and the cursor's move are stored together or not at all. */
  private commit(shard: number, from: Cursor, to: Cursor, work: (batch: Batch) => void = () => {}): void {
    const { tables } = this;
    const change = tables.database.transaction(() => {
      if (this.cursor(shard).sequence !== from.sequence)
        throw new Damage('another process has written to it');
      const batch = new Batch(tables);
      work(batch);
      batch.flush();
      tables.run('INSERT OR REPLACE INTO cursors VALUES (?, ?, ?)', shard, to.sequence, to.removed);
    });
    change.immediate();
  }

  private async dropPurged(shard: number, { removed }: Extent): Promise<void> {
    const { journal, census } = this.store;
    const cursor = this.cursor(shard);
    const indexed = this.tables.column<JournalKey>(
      'SELECT DISTINCT journal FROM summaries WHERE journal > ? AND journal < ?',
      `sandbox.${shard}.`,
      `sandbox.${shard}/`,
    );
    const present = indexed.length > 0 ? await fromStore(census.keys(shard)) : new Set();
    const missing = indexed.filter((key) => !present.has(key));
    while (missing.length > 0) {
      const keys = missing.splice(0, REMOVALS_AT_ONCE);
      const lasts = await fromStore(pLimit(READS_AT_ONCE).map(keys, (key) => journal.last(key)));
      this.commit(shard, cursor, cursor, (batch) => {
        for (const [at, key] of keys.entries()) if (!lasts[at]) batch.remove(key);
      });
    }
    this.commit(shard, cursor, { ...cursor, removed });
  }

  private async read(shard: number, { last }: Extent): Promise<void> {
    let cursor = this.cursor(shard);
    const advance = (sequence: number, work?: (batch: Batch) => void): void => {
      this.commit(shard, cursor, { ...cursor, sequence }, work);
      this.progress.done += Math.min(sequence, last) - Math.min(cursor.sequence, last);
      cursor = { ...cursor, sequence };
    };
    while (cursor.sequence < last) {
      const page = await fromStore(this.store.journal.scan(shard, cursor.sequence));
      if (page.length === 0) return advance(last);
      for (let at = 0; at < page.length; await nextTurn()) {
        const { items, count } = await this.prepare(page.slice(at, at + ENTRIES_AT_ONCE));
        at += count;
        advance(page[at - 1]!.sequence, (batch) => items.forEach((item) => this.apply(batch, item)));
      }
    }
  }

  /** Decodes the first `count` messages, and fetches what else they need, since a transaction cannot wait. */
  private async prepare(messages: readonly Stored[]): Promise<{ items: Item[]; count: number }> {
    const items: Item[] = [];
    const reads: (() => Promise<unknown>)[] = [];
    const attempts = new Map<JournalKey, string>();
    let count = 0;
    for (const stored of messages) {
      if (reads.length >= BLOBS_AT_ONCE) break;
      count++;
      const entry = this.unlessUnreadable(stored, () => decodeEntry<JournalEvent>(stored));
      if (!entry) continue;
      const { key } = stored;
      const item: Item = { stored, entry, blobs: new Map(), afresh: false };
      items.push(item);
      for (const event of entry.events) {
        if (event.type === 'created') attempts.set(key, event.id);
        else if (event.type === 'voided') reads.push(async () => (item.afresh = await this.beginsAt(stored)));
        else if (event.type !== 'deleted') {
          for (const reference of this.unlessUnreadable(stored, () => blobsOf(event)) ?? []) {
            const sandboxId = attempts.get(key) ?? latestOf(this.tables, key)?.summary.sandbox.id;
            if (!sandboxId) continue;
            const { blob } = reference;
            const chunk = (index: number) => this.store.blobs.get({ key, sandboxId, blob, index });
            reads.push(async () => item.blobs.set(blob, await blobText(reference, chunk)));
          }
        }
      }
    }
    await fromStore(pLimit(READS_AT_ONCE).map(reads, (read) => read()));
    return { items, count };
  }

  /** Whether its journal holds no attempt from before this message. */
  private async beginsAt({ key, sequence }: Stored): Promise<boolean> {
    const first = await this.store.journal.next(key, 0);
    return !first || first.sequence >= sequence;
  }

  private apply(batch: Batch, { stored, entry, blobs, afresh }: Item): void {
    const { key, sequence } = stored;
    const origin = { project: projectOf(key), journal: key, sequence };
    this.unlessUnreadable(stored, () => {
      for (const event of entry.events) {
        if (event.type === 'deleted' || afresh) batch.remove(key);
        else if (event.type !== 'voided') batch.add(origin, event, entry.atMs, blobs);
      }
    });
  }

  /** An entry that this release cannot read holds up no other. */
  private unlessUnreadable<T>({ key, sequence }: Stored, read: () => T): T | null {
    try {
      return read();
    } catch (err) {
      if (err instanceof Damage || err instanceof Sqlite.SqliteError) throw err;
      this.logger.warn({ err, key, sequence }, 'left an entry out of the search index');
      return null;
    }
  }
}
