// Bytes on their way to and from a sandbox: inline when small, and otherwise a blob, in chunks.
import { sha256 } from '../../actors/protocol/codec.js';
import { failure } from '../../actors/protocol/errors.js';
import type { BlobReference, Payload } from '../../actors/protocol/fields.js';
import { LIMITS } from '../../actors/protocol/limits.js';
import type { Channel } from './channel.js';

export interface Upload extends BlobReference {
  /** From the start each time, in pieces of `LIMITS.chunkBytes`. */
  chunks(): Iterable<Uint8Array> | AsyncIterable<Uint8Array>;
}

export interface Outgoing {
  readonly payload: Payload;
  readonly upload: Upload | null;
}

export function checkSize(sizeBytes: number, bytesMax: number, what: string): void {
  if (sizeBytes <= bytesMax) return;
  throw failure(
    'invalid',
    `Invalid ${what}: it has ${sizeBytes} bytes, and the limit is ${bytesMax}. Split it.`,
  );
}

/** `bytes` must not change afterwards. */
export function outgoing(bytes: Uint8Array, what: string, bytesMax = LIMITS.fileBytes): Outgoing {
  if (bytes.length <= LIMITS.inlineBytes) return { payload: bytes, upload: null };
  checkSize(bytes.length, bytesMax, what);
  const payload = { blob: sha256(bytes), sizeBytes: bytes.length };
  function* chunks(): Generator<Uint8Array> {
    for (let at = 0; at < bytes.length; at += LIMITS.chunkBytes)
      yield bytes.subarray(at, at + LIMITS.chunkBytes);
  }
  return { payload, upload: { ...payload, chunks } };
}

export async function putBlob(channel: Channel, upload: Upload): Promise<void> {
  let index = 0;
  for await (const data of upload.chunks()) {
    await channel.ask('blob-put', { blob: upload.blob, index: index++, data }, null);
  }
}

export async function* chunksOf(
  channel: Channel,
  payload: Payload,
  signal: AbortSignal | null,
): AsyncGenerator<Uint8Array> {
  if (payload instanceof Uint8Array) return yield payload;
  const { blob, sizeBytes } = payload;
  for (let index = 0; index * LIMITS.chunkBytes < sizeBytes; index++) {
    const { data } = await channel.ask('blob-get', { blob, index }, signal);
    const dueBytes = Math.min(LIMITS.chunkBytes, sizeBytes - index * LIMITS.chunkBytes);
    if (data.length !== dueBytes) {
      throw failure(
        'internal',
        `Stored data of "${channel.name}" is damaged: chunk ${index} of ${blob} has ${data.length} bytes, not ${dueBytes}.`,
      );
    }
    yield data;
  }
}

export async function fetchPayload(
  channel: Channel,
  payload: Payload,
  signal: AbortSignal | null,
): Promise<Uint8Array> {
  if (payload instanceof Uint8Array) return payload;
  const whole = Buffer.alloc(payload.sizeBytes);
  let at = 0;
  for await (const chunk of chunksOf(channel, payload, signal)) {
    whole.set(chunk, at);
    at += chunk.length;
  }
  return whole;
}
