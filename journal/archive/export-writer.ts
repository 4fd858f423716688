import { open } from 'node:fs/promises';
import Sqlite from 'better-sqlite3';
import { encode } from '../../actors/protocol/codec.js';
import type { BlobReference } from '../../actors/protocol/fields.js';
import { LIMITS } from '../../actors/protocol/limits.js';
import type { Trajectory } from '../../actors/protocol/rollouts.js';
import { Batch } from './batch.js';
import { CALLS_BLOB, EXPORT_PROJECT, SCHEMA } from './schema.js';
import { seal } from './seal.js';
import { Tables } from './tables.js';
import { blobsOf, joinEnds } from './text.js';

type Fetch = (blob: BlobReference) => AsyncIterable<Uint8Array>;

/** Fills an empty file, which is worth nothing until `finish` has resolved. */
export class ExportWriter {
  private readonly tables: Tables;
  private readonly batch: Batch;

  constructor(private readonly path: string) {
    const database = new Sqlite(path);
    // A rollback journal on disk could be left behind. This one stays empty, since every page is new.
    database.pragma('journal_mode = MEMORY');
    database.pragma('synchronous = OFF');
    database.exec(`BEGIN; ${SCHEMA}`);
    this.tables = new Tables(database);
    this.batch = new Batch(this.tables);
  }

  /** Give each attempt of a name once, the earliest first. */
  async add({ sandbox, events, outages, calls = [] }: Trajectory, fetch: Fetch): Promise<void> {
    const { tables, batch } = this;
    const origin = { project: EXPORT_PROJECT, journal: sandbox.name, sequence: sandbox.attempt };
    let id: number | null = null;
    for (const [index, event] of events.entries()) {
      const blobs = new Map<string, string>();
      for (const reference of blobsOf(event))
        blobs.set(reference.blob, await this.keep(id, reference, fetch));
      id = batch.add(origin, event, event.atMs, blobs);
      tables.run('INSERT INTO events VALUES (?, ?, ?)', id, index + 1, encode(event));
    }
    for (const [number, call] of calls.entries())
      tables.run('INSERT INTO chunks VALUES (?, ?, ?, ?)', id, CALLS_BLOB, number, encode(call));
    if (outages?.length)
      tables.run('UPDATE summaries SET outages = ? WHERE rollout = ?', encode(outages), id);
  }

  async finish(): Promise<void> {
    this.batch.flush();
    this.tables.database.exec('COMMIT');
    this.close();
    const file = await open(this.path, 'r+');
    await seal(file).finally(() => file.close());
  }

  close(): void {
    this.tables.database.close();
  }

  /** Stores a blob, unless an earlier event named it too, and gives its text. */
  private async keep(id: number | null, reference: BlobReference, fetch: Fetch): Promise<string> {
    const endBytes = LIMITS.searchedEndBytes;
    let [head, tail] = [Buffer.alloc(0), Buffer.alloc(0)];
    let number = 0;
    for await (const data of fetch(reference)) {
      this.tables.run('INSERT OR IGNORE INTO chunks VALUES (?, ?, ?, ?)', id, reference.blob, number++, data);
      head = Buffer.concat([head, data.subarray(0, endBytes - head.length)]);
      tail = Buffer.concat([tail, data.subarray(-endBytes)]).subarray(-endBytes);
    }
    return joinEnds(head, tail);
  }
}
