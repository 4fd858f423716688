import type { Catalog, CatalogQuery, CatalogRow } from '../../actors/ports/catalog.js';
import { projectOf, shardOf, type JournalKey } from '../../actors/protocol/subjects.js';

type Place = NonNullable<CatalogQuery['after']>;

function compare(one: Place, other: Place): number {
  return one.createdAtMs - other.createdAtMs || (one.key < other.key ? -1 : Number(one.key > other.key));
}

function placeOf(row: CatalogRow): Place {
  return { createdAtMs: row.sandbox!.createdAtMs, key: row.key };
}

/** A node's index, in memory. */
export class SimCatalog implements Catalog {
  private readonly cursors = new Map<number, number>();
  private readonly rows = new Map<JournalKey, CatalogRow>();

  cursor(shard: number): number {
    return this.cursors.get(shard) ?? 0;
  }

  get(key: JournalKey): CatalogRow | null {
    return this.rows.get(key) ?? null;
  }

  save(shard: number, cursor: number, rows: readonly CatalogRow[]): void {
    for (const row of rows) this.rows.set(row.key, row);
    this.cursors.set(shard, cursor);
  }

  remove(key: JournalKey): void {
    this.rows.delete(key);
  }

  list({ project, labels, statuses, after, newestFirst, limit }: CatalogQuery): CatalogRow[] {
    const sign = newestFirst ? -1 : 1;
    return [...this.rows.values()]
      .filter(
        ({ key, sandbox }) =>
          sandbox &&
          projectOf(key) === project &&
          (statuses?.includes(sandbox.status) ?? true) &&
          Object.entries(labels).every(([name, value]) => sandbox.labels[name] === value),
      )
      .filter((row) => !after || sign * compare(placeOf(row), after) > 0)
      .sort((one, other) => sign * compare(placeOf(one), placeOf(other)))
      .slice(0, limit);
  }

  finishedBefore(shard: number, atMs: number, limit: number): JournalKey[] {
    const found: CatalogRow[] = [];
    for (const row of this.rows.values()) {
      if (row.finishedAtMs !== null && row.finishedAtMs < atMs && shardOf(row.key) === shard) found.push(row);
    }
    found.sort((one, other) => one.finishedAtMs! - other.finishedAtMs!);
    return found.slice(0, limit).map((row) => row.key);
  }
}
