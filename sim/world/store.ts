import type { ChunkAddress, Stored } from '../../actors/ports/journal.js';
import { failure } from '../../actors/protocol/errors.js';
import { shardOf, type JournalKey } from '../../actors/protocol/subjects.js';
import { Column } from './column.js';

const NONE = -1;
const SLAB_BYTES_MIN = 64 * 1024;
const SLAB_BYTES_MAX = 32 * 1024 * 1024;

export interface StoreObserver {
  appended(stored: Stored, writer: string): void;
  /** Called before the key's messages before `sequence` go. */
  purging(key: JournalKey, sequence: number): void;
  chunkStored(address: ChunkAddress, data: Uint8Array): void;
}

/** What JetStream holds, with no delays and no faults. Messages lie in slabs, indexed by columns of integers. */
export class Store {
  observer: StoreObserver | null = null;
  /** The share of the store that something else has filled. */
  ballast = 0;
  bytes = 0;
  /** Chunks by `<key>/<sandbox id>`, then by `<blob>/<index>`. */
  readonly blobs = new Map<string, Map<string, Uint8Array>>();
  /** Each stream's messages in order. The last stream holds the nodes' journals. */
  readonly streams: Column[];

  private readonly slabs: Buffer[] = [];
  private slabUsed = 0;
  private readonly messages = {
    slab: new Column(),
    offset: new Column(),
    length: new Column(),
    sequence: new Column(),
    /** NONE once it is purged. */
    key: new Column(),
    next: new Column(),
  };
  private readonly keyNumbers = new Map<JournalKey, number>();
  private readonly keyNames: JournalKey[] = [];
  private readonly firsts = new Column();
  private readonly lasts = new Column();
  private readonly nodeKeys: JournalKey[] = [];

  constructor(
    readonly shardCount: number,
    private readonly capacityBytes: number,
    private readonly pageMessages: number,
  ) {
    this.streams = Array.from({ length: shardCount + 1 }, () => new Column());
  }

  streamOf(key: JournalKey): number {
    return shardOf(key) ?? this.shardCount;
  }

  used(): number {
    return Math.min(1, this.ballast + this.bytes / this.capacityBytes);
  }

  append(key: JournalKey, data: Uint8Array, expected: number, writer: string): number | 'conflict' {
    const { messages } = this;
    const number = this.keyNumbers.get(key) ?? this.addKey(key);
    const last = this.lasts.get(number);
    if ((last === NONE ? 0 : messages.sequence.get(last)) !== expected) return 'conflict';
    this.refuseIfFull();

    let slab = this.slabs.at(-1);
    if (!slab || this.slabUsed + data.length > slab.length) {
      const size = Math.min(SLAB_BYTES_MAX, 2 * (slab?.length ?? SLAB_BYTES_MIN));
      this.slabs.push((slab = Buffer.allocUnsafeSlow(Math.max(size, data.length))));
      this.slabUsed = 0;
    }
    slab.set(data, this.slabUsed);
    const message = messages.slab.push(this.slabs.length - 1);
    const sequence = this.streams[this.streamOf(key)]!.push(message) + 1;
    messages.offset.push(this.slabUsed);
    messages.length.push(data.length);
    messages.sequence.push(sequence);
    messages.key.push(number);
    messages.next.push(NONE);
    this.slabUsed += data.length;
    this.bytes += data.length;

    if (last === NONE) this.firsts.set(number, message);
    else messages.next.set(last, message);
    this.lasts.set(number, message);
    this.observer?.appended({ key, sequence, data }, writer);
    return sequence;
  }

  last(key: JournalKey): Stored | null {
    const number = this.keyNumbers.get(key);
    const last = number === undefined ? NONE : this.lasts.get(number);
    return last === NONE ? null : this.stored(last);
  }

  read(key: JournalKey, sequence: number, limit = this.pageMessages): Stored[] {
    const page: Stored[] = [];
    const number = this.keyNumbers.get(key);
    let message = number === undefined ? NONE : this.firsts.get(number);
    for (; message !== NONE && page.length < limit; message = this.messages.next.get(message)) {
      if (this.messages.sequence.get(message) > sequence) page.push(this.stored(message));
    }
    return page;
  }

  scan(shard: number, sequence: number): Stored[] {
    const page: Stored[] = [];
    const stream = this.streams[shard]!;
    for (let at = sequence; at < stream.length && page.length < this.pageMessages; at++) {
      if (this.messages.key.get(stream.get(at)) !== NONE) page.push(this.stored(stream.get(at)));
    }
    return page;
  }

  /** `horizon` is the stream's length as far as the reader's server knows. */
  end(shard: number, horizon = Infinity): number {
    const stream = this.streams[shard]!;
    let end = Math.min(horizon, stream.length);
    while (end > 0 && this.messages.key.get(stream.get(end - 1)) === NONE) end--;
    return end;
  }

  purge(key: JournalKey, sequence: number): void {
    const number = this.keyNumbers.get(key);
    if (number === undefined) return;
    this.observer?.purging(key, sequence);
    const { messages } = this;
    let message = this.firsts.get(number);
    for (
      ;
      message !== NONE && messages.sequence.get(message) < sequence;
      message = messages.next.get(message)
    ) {
      messages.key.set(message, NONE);
      this.bytes -= messages.length.get(message);
    }
    this.firsts.set(number, message);
    if (message === NONE) this.lasts.set(number, NONE);
  }

  /** The keys that hold a message. */
  keys(among: readonly JournalKey[] = this.keyNames): JournalKey[] {
    return among.filter((key) => this.lasts.get(this.keyNumbers.get(key)!) !== NONE);
  }

  nodes(): string[] {
    return this.keys(this.nodeKeys).map((key) => key.slice('node.'.length));
  }

  putChunk(address: ChunkAddress, data: Uint8Array): void {
    this.refuseIfFull();
    const owner = `${address.key}/${address.sandboxId}`;
    const chunks = this.blobs.get(owner) ?? new Map<string, Uint8Array>();
    this.bytes += data.length - (this.getChunk(address)?.length ?? 0);
    this.blobs.set(owner, chunks.set(`${address.blob}/${address.index}`, Buffer.from(data)));
    this.observer?.chunkStored(address, data);
  }

  getChunk({ key, sandboxId, blob, index }: ChunkAddress): Uint8Array | null {
    return this.blobs.get(`${key}/${sandboxId}`)?.get(`${blob}/${index}`) ?? null;
  }

  purgeChunks(key: JournalKey, sandboxId: string): void {
    for (const chunk of this.blobs.get(`${key}/${sandboxId}`)?.values() ?? []) this.bytes -= chunk.length;
    this.blobs.delete(`${key}/${sandboxId}`);
  }

  private refuseIfFull(): void {
    if (this.used() >= 1) throw failure('store-full', 'The store is full.');
  }

  private addKey(key: JournalKey): number {
    this.keyNumbers.set(key, this.keyNames.push(key) - 1);
    if (key.startsWith('node.')) this.nodeKeys.push(key);
    this.firsts.push(NONE);
    return this.lasts.push(NONE);
  }

  private stored(message: number): Stored {
    const { slab, offset, length, sequence, key } = this.messages;
    const start = offset.get(message);
    return {
      key: this.keyNames[key.get(message)]!,
      sequence: sequence.get(message),
      data: this.slabs[slab.get(message)]!.subarray(start, start + length.get(message)),
    };
  }
}
