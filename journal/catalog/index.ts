import type { Statement } from 'better-sqlite3';
import type { Catalog, CatalogQuery, CatalogRow } from '../../actors/ports/catalog.js';
import { decode, encode } from '../../actors/protocol/codec.js';
import { failure } from '../../actors/protocol/errors.js';
import type { SandboxInfo } from '../../actors/protocol/info.js';
import { projectOf, shardOf, type JournalKey } from '../../actors/protocol/subjects.js';
import { createFile, isCorruption, openFile } from './file.js';
import { listSql, type Label } from './query.js';

/** Labels with more sandboxes than this count as equally common. */
const COUNTED_MAX = 2000;

interface TableRow {
  readonly key: string;
  readonly sandbox: Uint8Array | null;
  readonly finished_at: number | null;
}

function rowOf({ key, sandbox, finished_at }: TableRow): CatalogRow {
  return { key, sandbox: sandbox && (decode(sandbox) as SandboxInfo), finishedAtMs: finished_at };
}

/** A file that is corrupt, of another format or of another cluster is replaced by an empty index. */
export function openCatalog(path: string, clusterId: string): Catalog & { close(): void } {
  let database = openFile(path, clusterId);
  const statements = new Map<string, Statement>();
  /** After a rebuild: the shards whose cursor has been read since. Any other save continues the old file. */
  let restarted: Set<number> | null = null;

  function sql(text: string): Statement {
    if (!statements.has(text)) statements.set(text, database.prepare(text));
    return statements.get(text)!;
  }

  const rebuilding = (): Error =>
    failure('unavailable', 'The index was corrupt and is being rebuilt. Try again.');

  function guarded<A extends unknown[], R>(work: (...args: A) => R): (...args: A) => R {
    return (...args) => {
      try {
        return work(...args);
      } catch (error) {
        if (!isCorruption(error)) throw error;
        database.close();
        statements.clear();
        database = createFile(path, clusterId);
        restarted = new Set();
        throw rebuilding();
      }
    };
  }

  function remove(key: JournalKey): void {
    sql('DELETE FROM journals WHERE key = ?').run(key);
    sql('DELETE FROM labels WHERE key = ?').run(key);
  }

  function replace({ key, sandbox, finishedAtMs }: CatalogRow): void {
    const project = projectOf(key);
    remove(key);
    sql('INSERT INTO journals VALUES (?, ?, ?, ?, ?, ?, ?)').run(
      key,
      shardOf(key),
      project,
      sandbox?.status ?? null,
      sandbox?.createdAtMs ?? null,
      finishedAtMs,
      sandbox && encode(sandbox),
    );
    for (const [name, value] of Object.entries(sandbox?.labels ?? {})) {
      sql('INSERT INTO labels VALUES (?, ?, ?, ?, ?)').run(key, name, value, project, sandbox?.createdAtMs);
    }
  }

  function rarestFirst({ project, labels }: CatalogQuery): Label[] {
    const all = Object.entries(labels);
    if (all.length < 2) return all;
    const count = sql(
      `SELECT count(*) FROM (SELECT 1 FROM labels WHERE project = ? AND name = ? AND value = ? LIMIT ${COUNTED_MAX})`,
    ).pluck();
    const counts = new Map(all.map((label) => [label, count.get(project, ...label) as number]));
    return all.sort((a, b) => counts.get(a)! - counts.get(b)!);
  }

  return {
    cursor: guarded((shard) => {
      restarted?.add(shard);
      return (
        (sql('SELECT sequence FROM cursors WHERE shard = ?').pluck().get(shard) as number | undefined) ?? 0
      );
    }),

    get: guarded((key) => {
      const row = sql('SELECT key, sandbox, finished_at FROM journals WHERE key = ?').get(key);
      return row ? rowOf(row as TableRow) : null;
    }),

    save: guarded((shard, cursor, rows) => {
      if (restarted && !restarted.has(shard)) throw rebuilding();
      database.transaction(() => {
        rows.forEach(replace);
        sql('INSERT OR REPLACE INTO cursors VALUES (?, ?)').run(shard, cursor);
      })();
    }),

    remove: guarded((key) => database.transaction(remove)(key)),

    list: guarded((query) => {
      const { text, values } = listSql(query, rarestFirst(query));
      return (sql(text).all(...values) as TableRow[]).map(rowOf);
    }),

    finishedBefore: guarded(
      (shard, atMs, limit) =>
        sql('SELECT key FROM journals WHERE shard = ? AND finished_at < ? ORDER BY finished_at, key LIMIT ?')
          .pluck()
          .all(shard, atMs, limit) as JournalKey[],
    ),

    close: () => void database.close(),
  };
}
