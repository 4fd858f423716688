// The index's file. It holds nothing that the journal does not, so a doubtful one is simply thrown away.
import { closeSync, mkdirSync, openSync, rmSync } from 'node:fs';
import { dirname } from 'node:path';
import Sqlite, { type Database } from 'better-sqlite3';

/** Raise it whenever the tables, or what a row holds, change. */
const FORMAT = 1;

const SCHEMA = `
  CREATE TABLE cluster (id TEXT NOT NULL);
  CREATE TABLE cursors (shard INTEGER PRIMARY KEY, sequence INTEGER NOT NULL);
  CREATE TABLE journals (
    key TEXT PRIMARY KEY, shard INTEGER, project TEXT NOT NULL,
    status TEXT, created_at REAL, finished_at REAL, sandbox BLOB
  );
  CREATE INDEX by_creation ON journals (project, created_at, key) WHERE status IS NOT NULL;
  CREATE INDEX by_status ON journals (project, status, created_at, key);
  CREATE INDEX by_finish ON journals (shard, finished_at, key) WHERE finished_at IS NOT NULL;
  CREATE TABLE labels (
    key TEXT, name TEXT, value TEXT NOT NULL, project TEXT NOT NULL, created_at REAL NOT NULL,
    PRIMARY KEY (key, name)
  ) WITHOUT ROWID;
  CREATE INDEX by_label ON labels (project, name, value, created_at, key);
  PRAGMA user_version = ${FORMAT};
`;

export function isCorruption(error: unknown): boolean {
  return error instanceof Sqlite.SqliteError && /^SQLITE_(CORRUPT|NOTADB)/.test(error.code);
}

function connect(path: string): Database {
  mkdirSync(dirname(path), { recursive: true });
  closeSync(openSync(path, 'a', 0o600));
  return new Sqlite(path);
}

function tune(database: Database): Database {
  database.pragma('journal_mode = WAL');
  database.pragma('synchronous = NORMAL');
  return database;
}

/** Replaces whatever is at `path` with an empty index. */
export function createFile(path: string, clusterId: string): Database {
  for (const suffix of ['-wal', '-shm', '']) rmSync(path + suffix, { force: true });
  const database = tune(connect(path));
  database.transaction(() => {
    database.exec(SCHEMA);
    database.prepare('INSERT INTO cluster VALUES (?)').run(clusterId);
  })();
  return database;
}

export function openFile(path: string, clusterId: string): Database {
  const database = connect(path);
  try {
    const usable =
      database.pragma('user_version', { simple: true }) === FORMAT &&
      database.prepare('SELECT id FROM cluster').pluck().get() === clusterId &&
      database.pragma('quick_check(1)', { simple: true }) === 'ok';
    if (usable) return tune(database);
  } catch (error) {
    const foreign = error instanceof Sqlite.SqliteError && error.code === 'SQLITE_ERROR';
    if (!foreign && !isCorruption(error)) {
      database.close();
      throw error;
    }
  }
  database.close();
  return createFile(path, clusterId);
}
