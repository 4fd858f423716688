// Opens an export, which may come from anybody.
import { constants } from 'node:fs';
import { open } from 'node:fs/promises';
import { resolve } from 'node:path';
import Sqlite, { type Database } from 'better-sqlite3';
import { failure, messageOf, type RollboxError } from '../../actors/protocol/errors.js';
import { APPLICATION_ID, FORMAT, SCHEMA } from './schema.js';
import { isSealed } from './seal.js';
import { Damage, isDamage, Tables } from './tables.js';

const MAGIC = 'SQLite format 3\0';
/** In the header, by https://www.sqlite.org/fileformat.html. */
const OFFSETS = { readVersion: 19, userVersion: 60, applicationId: 68, end: 100 };

export function damaged(path: string, cause: string): RollboxError {
  return failure('invalid', `${path} is damaged: ${cause}. Copy it again, or export it again.`);
}

/** SQLite sees nothing of a file that fails here. */
async function inspect(path: string): Promise<void> {
  const file = await open(path, constants.O_RDONLY | constants.O_NONBLOCK).catch((error: unknown) => {
    throw failure('invalid', `Cannot read the export: ${messageOf(error)}.`);
  });
  try {
    if (!(await file.stat()).isFile()) throw failure('invalid', `${path} is not a regular file.`);
    const { buffer: header } = await file.read(Buffer.alloc(OFFSETS.end), 0, OFFSETS.end, 0);
    const ours =
      header.toString('latin1', 0, MAGIC.length) === MAGIC &&
      header.readInt32BE(OFFSETS.applicationId) === APPLICATION_ID &&
      header[OFFSETS.readVersion] === 1;
    if (!ours) {
      const kind =
        header.toString('latin1', 0, 1) === '{' ? 'JSON, and not an SQLite export' : 'not a Rollbox export';
      throw failure('invalid', `${path} is ${kind}. Make one with "rollbox export --out FILE.sqlite".`);
    }
    const format = header.readUInt32BE(OFFSETS.userVersion);
    if (format > FORMAT) {
      throw failure(
        'unsupported',
        `${path} has format ${format}, and this release reads up to ${FORMAT}. Upgrade Rollbox.`,
      );
    }
    if (!(await isSealed(file))) throw damaged(path, 'it was cut short or changed since it was exported');
  } finally {
    await file.close();
  }
}

/** The text of the full-text index's own tables differs between versions of SQLite, so any plain table will do. */
function definitions(database: Database): string {
  const plain = /^(CREATE TABLE 'trigrams_\w+')\([\w, ]*(PRIMARY KEY\([\w, ]*\))?\)( WITHOUT ROWID)?$/;
  const all = database
    .prepare('SELECT sql FROM sqlite_schema WHERE sql IS NOT NULL ORDER BY name')
    .pluck()
    .all();
  return all.map((sql) => String(sql).replace(plain, '$1')).join(';');
}

/** With exactly our tables, the file brings no view, trigger or expression for SQLite to run. */
function requireOurTables(database: Database): void {
  const model = new Sqlite(':memory:').exec(SCHEMA);
  const expected = definitions(model);
  model.close();
  if (definitions(database) !== expected) throw new Damage('its tables are not those of an export');
}

/** Writes nothing, neither to the file nor beside it. */
export async function openExportTables(path: string): Promise<Tables> {
  await inspect(path);
  const database = new Sqlite(resolve(path), { readonly: true, fileMustExist: true });
  try {
    database.pragma('trusted_schema = OFF');
    database.pragma('cell_size_check = ON');
    database.pragma('temp_store = MEMORY');
    requireOurTables(database);
    return new Tables(database);
  } catch (error) {
    database.close();
    throw isDamage(error) ? damaged(path, messageOf(error)) : error;
  }
}
