import type { CatalogRow } from '../ports/catalog.js';
import type { Entry, JournalEvent } from '../protocol/events.js';
import type { JournalKey } from '../protocol/subjects.js';
import type { Context } from '../runtime/context.js';
import { decodeEntry } from '../runtime/entries.js';
import { fromStore } from '../runtime/patience.js';
import { evolveInfo, initialInfo } from '../sandbox/info.js';

/** Nodes' clocks are taken to agree this well. If they do not, a list under load may lag by the difference. */
const CLOCK_SKEW_MS = 500;

function evolveRow(row: CatalogRow | null, key: JournalKey, entry: Entry<JournalEvent>): CatalogRow {
  const { events, atMs, owner } = entry;
  let sandbox = row?.sandbox ?? null;
  for (const event of events) {
    if (event.type === 'created') sandbox = initialInfo(event, atMs);
    else if (event.type === 'deleted') sandbox = null;
    else if (event.type !== 'voided' && sandbox) sandbox = evolveInfo(sandbox, event, atMs);
  }
  return { key, sandbox, finishedAtMs: owner === null ? atMs : null };
}

/** Brings the catalog up to date when it is needed. No node follows every journal as it is written. */
export class Indexer {
  private readonly running = new Map<number, Promise<void>>();
  private readonly next = new Map<number, Promise<void>>();

  constructor(private readonly context: Context) {}

  /** Resolves once the shard's entries from before this call are indexed. Callers share the reading. */
  catchUp(shard: number): Promise<void> {
    const running = this.running.get(shard);
    if (!running) {
      const started = this.read(shard).finally(() => this.running.delete(shard));
      this.running.set(shard, started);
      return started;
    }
    const again = (): Promise<void> => {
      this.next.delete(shard);
      return this.catchUp(shard);
    };
    const next = this.next.get(shard) ?? running.then(again, again);
    this.next.set(shard, next);
    return next;
  }

  private async read(shard: number): Promise<void> {
    const { catalog, journal, logger, clock } = this.context;
    const startedAtMs = clock.nowMs();
    let newestAtMs = 0;
    for (;;) {
      const page = await fromStore(journal.scan(shard, catalog.cursor(shard)));
      const last = page.at(-1);
      if (!last) return;
      const rows = new Map<JournalKey, CatalogRow>();
      for (const stored of page) {
        try {
          const entry = decodeEntry<JournalEvent>(stored);
          rows.set(stored.key, evolveRow(rows.get(stored.key) ?? catalog.get(stored.key), stored.key, entry));
          newestAtMs = entry.atMs;
        } catch (err) {
          logger.warn({ err, key: stored.key, sequence: stored.sequence }, 'left an entry out of the index');
        }
      }
      catalog.save(shard, last.sequence, [...rows.values()]);
      // A busy shard never runs dry, but it does reach entries that were written after this began.
      if (newestAtMs > startedAtMs + CLOCK_SKEW_MS) return;
    }
  }
}
