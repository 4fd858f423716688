// A local file as a step's payload. It is read twice, to name it and to send it, and never held whole.
import { createHash } from 'node:crypto';
import { open } from 'node:fs/promises';
import { failure } from '../../actors/protocol/errors.js';
import { LIMITS } from '../../actors/protocol/limits.js';
import { checkSize, type Outgoing } from '../client/payloads.js';

async function* chunksOfFile(path: string): AsyncGenerator<Buffer> {
  const file = await open(path);
  try {
    for (;;) {
      const chunk = Buffer.allocUnsafe(LIMITS.chunkBytes);
      let filled = 0;
      while (filled < chunk.length) {
        const { bytesRead } = await file.read(chunk, filled, chunk.length - filled, null);
        if (bytesRead === 0) break;
        filled += bytesRead;
      }
      if (filled > 0) yield chunk.subarray(0, filled);
      if (filled < chunk.length) return;
    }
  } finally {
    await file.close();
  }
}

/** Holds back the last chunk, without which a blob does not count, unless the content still has its name. */
async function* verifiedChunks(path: string, blob: string, sizeBytes: number): AsyncGenerator<Buffer> {
  const hash = createHash('sha256');
  let readBytes = 0;
  for await (const chunk of chunksOfFile(path)) {
    hash.update(chunk);
    readBytes += chunk.length;
    if (readBytes < sizeBytes) yield chunk;
    else if (hash.digest('hex') === blob) return yield chunk;
    else break;
  }
  throw failure(
    'invalid',
    `${path} changed while it was being uploaded. Upload it again once it is complete.`,
  );
}

export async function outgoingFile(path: string, signal: AbortSignal | null): Promise<Outgoing> {
  const hash = createHash('sha256');
  let first: Uint8Array = new Uint8Array();
  let sizeBytes = 0;
  for await (const chunk of chunksOfFile(path)) {
    signal?.throwIfAborted();
    if (sizeBytes === 0) first = chunk;
    hash.update(chunk);
    sizeBytes += chunk.length;
    checkSize(sizeBytes, LIMITS.fileBytes, `file ${path}`);
  }
  if (sizeBytes <= LIMITS.inlineBytes) return { payload: Buffer.from(first), upload: null };
  const payload = { blob: hash.digest('hex'), sizeBytes };
  return { payload, upload: { ...payload, chunks: () => verifiedChunks(path, payload.blob, sizeBytes) } };
}
