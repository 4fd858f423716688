// Bounds the memory that large bodies take together while their requests wait.
import { setTimeout as sleep } from 'node:timers/promises';
import { failure } from '../../actors/protocol/errors.js';

/** So that large requests never hold a small one up. The limit on connections bounds these. */
const FREE_BYTES = 64 * 1024;
const LOOK_EVERY_MS = 50;

/** One request's part of the room. */
export interface Share {
  /** Passes the pieces on as there is room for them. Throws `overloaded` once it has waited too long in all. */
  admit(pieces: AsyncIterable<Buffer>): AsyncGenerator<Buffer>;
  release(): void;
}

export class Room {
  #freeBytes: number;

  constructor(
    readonly sizeBytes: number,
    private readonly waitMs: number,
  ) {
    this.#freeBytes = sizeBytes;
  }

  share(): Share {
    let [seenBytes, heldBytes] = [0, 0];
    let untilMs: number | undefined;
    const release = (): void => {
      this.#freeBytes += heldBytes;
      heldBytes = 0;
    };
    const take = async (bytes: number): Promise<void> => {
      if ((seenBytes += bytes) <= FREE_BYTES) return;
      while (this.#freeBytes < bytes) {
        if (performance.now() >= (untilMs ??= performance.now() + this.waitMs)) {
          // At once, as others may be waiting for just this much.
          release();
          throw failure('overloaded', `This node holds ${this.sizeBytes} bytes of requests. Try again.`);
        }
        await sleep(LOOK_EVERY_MS);
      }
      this.#freeBytes -= bytes;
      heldBytes += bytes;
    };
    return {
      release,
      async *admit(pieces) {
        for await (const piece of pieces) {
          await take(piece.length);
          yield piece;
        }
      },
    };
  }
}
