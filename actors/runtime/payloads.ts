// Moves bytes between payloads and the blob store.
import type { Source } from '../ports/backend.js';
import { failure } from '../protocol/errors.js';
import { payloadSize, type Payload } from '../protocol/fields.js';
import { LIMITS } from '../protocol/limits.js';
import type { JournalKey } from '../protocol/subjects.js';
import type { Context } from './context.js';
import { fromStore, persist } from './patience.js';

/** The blobs of one attempt. */
export class Payloads {
  constructor(
    private readonly context: Context,
    private readonly key: JournalKey,
    private readonly sandboxId: string,
  ) {}

  /** One try. */
  putChunk(blob: string, index: number, data: Uint8Array): Promise<void> {
    return fromStore(this.context.blobs.put({ key: this.key, sandboxId: this.sandboxId, blob, index }, data));
  }

  /** One try. */
  chunk(blob: string, index: number): Promise<Uint8Array | null> {
    return fromStore(this.context.blobs.get({ key: this.key, sandboxId: this.sandboxId, blob, index }));
  }

  /** Some of the bytes from `offset` on: at least one, unless it is the end. One try. */
  async slice(payload: Payload, offset: number): Promise<Uint8Array> {
    if (payload instanceof Uint8Array) return payload.subarray(offset);
    if (offset >= payload.sizeBytes) return new Uint8Array();
    const index = Math.floor(offset / LIMITS.chunkBytes);
    const rest = (await this.chunk(payload.blob, index))?.subarray(offset % LIMITS.chunkBytes);
    if (!rest?.length)
      throw failure('internal', `Chunk ${index} of blob ${payload.blob} is missing from the store.`);
    return rest;
  }

  source(payload: Payload): Source {
    const sizeBytes = payloadSize(payload);
    const slice = (offset: number): Promise<Uint8Array> =>
      persist(this.context, 'read a blob', () => this.slice(payload, offset));
    return {
      sizeBytes,
      async *read(from) {
        for (let offset = from; offset < sizeBytes;) {
          const data = await slice(offset);
          offset += data.length;
          yield data;
        }
      },
    };
  }

  /**
   * Keeps bytes for an event to name, as blob `blob` if they are too many to go inline. It waits for the store.
   * After a crash the same name is written again, so no chunk is orphaned. `mayPut` is told the size so far before
   * each try, and throws to give up.
   */
  async keep(
    blob: string,
    pieces: AsyncIterable<Uint8Array> | Iterable<Uint8Array>,
    mayPut: (sizeBytes: number) => void = () => {},
  ): Promise<Payload> {
    let held: Uint8Array[] = [];
    let sizeBytes = 0;
    let index = 0;
    const put = (data: Uint8Array): Promise<void> =>
      persist(this.context, 'store a blob', () => {
        mayPut(sizeBytes);
        return this.putChunk(blob, index, data);
      });
    for await (const piece of pieces) {
      held.push(piece);
      sizeBytes += piece.length;
      if (sizeBytes < (index + 1) * LIMITS.chunkBytes) continue;
      let rest = held.length === 1 ? piece : Buffer.concat(held);
      for (; rest.length >= LIMITS.chunkBytes; rest = rest.subarray(LIMITS.chunkBytes), index++) {
        await put(rest.subarray(0, LIMITS.chunkBytes));
      }
      held = [rest];
    }
    const rest = Buffer.concat(held);
    if (sizeBytes <= LIMITS.inlineBytes) return rest;
    if (rest.length > 0) await put(rest);
    return { blob, sizeBytes };
  }
}
