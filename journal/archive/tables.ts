import Sqlite, { type Database, type Statement } from 'better-sqlite3';
import { decode } from '../../actors/protocol/codec.js';
import { messageOf } from '../../actors/protocol/errors.js';

/** What a file holds makes no sense. */
export class Damage extends Error {}

export function isDamage(error: unknown): boolean {
  if (error instanceof Damage) return true;
  return (
    error instanceof Sqlite.SqliteError && /^SQLITE_(CORRUPT|NOTADB|ERROR|IOERR_SHORT_READ)/.test(error.code)
  );
}

export function decodeStored(data: unknown): unknown {
  try {
    return decode(data as Uint8Array);
  } catch (error) {
    throw new Damage(`a record cannot be decoded: ${messageOf(error)}`);
  }
}

/** Callers' text never goes into a statement, so there are few distinct ones. */
export class Tables {
  private readonly statements = new Map<string, Statement>();

  constructor(readonly database: Database) {}

  private prepared(text: string): Statement {
    let statement = this.statements.get(text);
    if (!statement) this.statements.set(text, (statement = this.database.prepare(text)));
    return statement;
  }

  /** Gives how many rows changed. */
  run(text: string, ...values: unknown[]): number {
    return this.prepared(text).run(...values).changes;
  }

  row<Row>(text: string, ...values: unknown[]): Row | undefined {
    return this.prepared(text).get(...values) as Row | undefined;
  }

  rows<Row>(text: string, ...values: unknown[]): Row[] {
    return this.prepared(text).all(...values) as Row[];
  }

  column<Value>(text: string, ...values: unknown[]): Value[] {
    return this.prepared(text)
      .pluck()
      .all(...values) as Value[];
  }

  /** For a column of integers that are too large for a number. */
  places(text: string, ...values: unknown[]): bigint[] {
    return this.prepared(text)
      .pluck()
      .safeIntegers()
      .all(...values) as bigint[];
  }
}
