// A node's search index on disk. It holds nothing that the journal does not, so a doubtful one is thrown away.
import { closeSync, openSync, rmSync } from 'node:fs';
import Sqlite from 'better-sqlite3';
import { APPLICATION_ID, FORMAT, SCHEMA } from './schema.js';
import { isDamage, Tables } from './tables.js';

/** Raise it when the same events are to give other rows. */
const FOLDING = 1;

function connect(path: string): Tables {
  closeSync(openSync(path, 'a', 0o600));
  return new Tables(new Sqlite(path));
}

function tune(tables: Tables): Tables {
  tables.database.pragma('journal_mode = WAL');
  tables.database.pragma('synchronous = NORMAL');
  tables.database.pragma('cache_size = -65536');
  return tables;
}

/** Replaces whatever is at `path` with an empty index. */
export function createIndex(path: string, clusterId: string): Tables {
  for (const suffix of ['-wal', '-shm', '']) rmSync(path + suffix, { force: true });
  const tables = tune(connect(path));
  tables.database.transaction(() => {
    tables.database.exec(SCHEMA);
    tables.run("INSERT INTO facts VALUES ('index', ?)", `${clusterId} ${FOLDING}`);
  })();
  return tables;
}

export function openIndex(path: string, clusterId: string): Tables {
  const tables = connect(path);
  const { database } = tables;
  try {
    const usable =
      database.pragma('application_id', { simple: true }) === APPLICATION_ID &&
      database.pragma('user_version', { simple: true }) === FORMAT &&
      tables.column("SELECT value FROM facts WHERE name = 'index'")[0] === `${clusterId} ${FOLDING}`;
    if (usable) return tune(tables);
  } catch (error) {
    if (!isDamage(error)) {
      database.close();
      throw error;
    }
  }
  database.close();
  return createIndex(path, clusterId);
}
