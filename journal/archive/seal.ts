// An export ends with the SHA-256 of all before it. SQLite has no checksums, and ignores what follows its last page.
import { createHash } from 'node:crypto';
import type { FileHandle } from 'node:fs/promises';

const SEAL_BYTES = 32;

async function digestOf(file: FileHandle, sizeBytes: number): Promise<Buffer> {
  const hash = createHash('sha256');
  const buffer = Buffer.alloc(2 ** 20);
  for (let at = 0; at < sizeBytes;) {
    const { bytesRead } = await file.read(buffer, 0, Math.min(buffer.length, sizeBytes - at), at);
    if (bytesRead === 0) break;
    hash.update(buffer.subarray(0, bytesRead));
    at += bytesRead;
  }
  return hash.digest();
}

export async function seal(file: FileHandle): Promise<void> {
  const { size } = await file.stat();
  await file.write(await digestOf(file, size), 0, SEAL_BYTES, size);
}

/** It shows that the file is whole, and not who wrote it. */
export async function isSealed(file: FileHandle): Promise<boolean> {
  const sizeBytes = (await file.stat()).size - SEAL_BYTES;
  const { buffer } = await file.read(Buffer.alloc(SEAL_BYTES), 0, SEAL_BYTES, Math.max(0, sizeBytes));
  return buffer.equals(await digestOf(file, sizeBytes));
}
