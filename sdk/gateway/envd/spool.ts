// A step names its data by their hash, so a file must have arrived whole before any of it can go on.
import { createHash, randomUUID } from 'node:crypto';
import { open, unlink, type FileHandle } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { failure } from '../../../actors/protocol/errors.js';
import { LIMITS } from '../../../actors/protocol/limits.js';
import { outgoing, type Outgoing } from '../../client/payloads.js';
import { ENVD_LIMITS } from './limits.js';

const IN_MEMORY_BYTES = 1024 * 1024;

let spooledBytes = 0;

/** It has no name, so not even a crash leaves it behind. */
async function namelessFile(): Promise<FileHandle> {
  const path = join(tmpdir(), `rollbox-upload-${randomUUID()}`);
  const file = await open(path, 'wx+', 0o600);
  await unlink(path);
  return file;
}

async function* chunksIn(file: FileHandle, sizeBytes: number): AsyncGenerator<Uint8Array> {
  for (let position = 0; position < sizeBytes; position += LIMITS.chunkBytes) {
    const { buffer, bytesRead } = await file.read(Buffer.allocUnsafe(LIMITS.chunkBytes), { position });
    yield buffer.subarray(0, bytesRead);
  }
}

/** Takes in all of `source`, and keeps it for as long as `use` runs. */
export async function spooled<T>(
  source: AsyncIterable<Buffer>,
  use: (data: Outgoing) => Promise<T>,
): Promise<T> {
  const hash = createHash('sha256');
  let held: Buffer[] = [];
  let [heldBytes, sizeBytes] = [0, 0];
  let file: FileHandle | undefined;

  async function spill(): Promise<FileHandle> {
    const bytes = Buffer.concat(held);
    [held, heldBytes] = [[], 0];
    sizeBytes += bytes.length;
    if ((spooledBytes += bytes.length) > ENVD_LIMITS.spooledBytes)
      throw failure('overloaded', 'Too many large uploads are under way on this node. Try again.');
    hash.update(bytes);
    file ??= await namelessFile();
    await file.writeFile(bytes);
    return file;
  }

  try {
    for await (const piece of source) {
      held.push(piece);
      if ((heldBytes += piece.length) > IN_MEMORY_BYTES) await spill();
    }
    if (sizeBytes === 0) return await use(outgoing(Buffer.concat(held), 'file'));
    const whole = await spill();
    const payload = { blob: hash.digest('hex'), sizeBytes };
    return await use({ payload, upload: { ...payload, chunks: () => chunksIn(whole, sizeBytes) } });
  } finally {
    spooledBytes -= sizeBytes;
    await file?.close();
  }
}
