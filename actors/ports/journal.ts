import type { JournalKey } from '../protocol/subjects.js';

export interface Stored {
  readonly key: JournalKey;
  /** Grows within a shard, with gaps within one key. Never 0. */
  readonly sequence: number;
  readonly data: Uint8Array;
}

/**
 * The only source of truth. Any call may reject, within seconds, when the store cannot be reached. Reads come
 * from the leader: they see every append that was acknowledged before they began.
 */
export interface Journal {
  /** Fixed when the cluster was first set up. */
  readonly shardCount: number;

  /**
   * Stores `data` if the key's last message has sequence `expected` (0: it has none), and gives its sequence.
   * One try. After a rejection the message may be stored, now or later, or never; a full store rejects too.
   * A 'conflict' may be with an earlier copy of the same message.
   */
  append(key: JournalKey, data: Uint8Array, expected: number): Promise<number | 'conflict'>;

  /** The key's first message after `sequence`. */
  next(key: JournalKey, sequence: number): Promise<Stored | null>;
  last(key: JournalKey): Promise<Stored | null>;
  /**
   * The key's next messages after `sequence`, in order: a page of some megabytes, empty only if there are none.
   * `wantedBytes` is a hint that a smaller page will do.
   */
  read(key: JournalKey, sequence: number, wantedBytes?: number): Promise<Stored[]>;
  /** The same for all the sandboxes of a shard. */
  scan(shard: number, sequence: number): Promise<Stored[]>;
  /** The sequence of the shard's last message, or 0 if it has none. A scan that has reached it has missed nothing older. */
  end(shard: number): Promise<number>;
  /** Removes the key's messages before `sequence`. */
  purge(key: JournalKey, sequence: number): Promise<void>;

  /** The ids of the nodes that have a journal. */
  nodes(): Promise<string[]>;
  /** The fullest stream's share of its limit, blobs included, from 0 to 1. */
  used(): Promise<number>;
}

export interface ChunkAddress {
  readonly key: JournalKey;
  readonly sandboxId: string;
  /** Lower-case letters, digits and "-". */
  readonly blob: string;
  readonly index: number;
}

/** Large bytes, in chunks. Any call may reject like the journal's, and may be repeated. */
export interface Blobs {
  /** Replaces the chunk if it exists. */
  put(address: ChunkAddress, data: Uint8Array): Promise<void>;
  get(address: ChunkAddress): Promise<Uint8Array | null>;
  /** Removes every chunk of one attempt, whether an event names it or not. */
  purge(key: JournalKey, sandboxId: string): Promise<void>;
}
