import { createHash, type Hash } from 'node:crypto';
import { failure } from '../protocol/errors.js';
import type { BlobReference } from '../protocol/fields.js';
import { LIMITS } from '../protocol/limits.js';
import type { Payloads } from './payloads.js';

const UPLOADS_MAX = 1024;

interface Upload {
  readonly hash: Hash;
  sizeBytes: number;
}

/**
 * What callers have uploaded to one sandbox, hashed as it came, so that no step is accepted on bytes that are
 * partial or wrong. A new daemon knows of none, and has them sent again.
 */
export class Uploads {
  /** All that was stored, whether a step came for it or not. */
  totalBytes = 0;
  private readonly uploads = new Map<string, Upload>();

  constructor(private readonly payloads: Payloads) {}

  /** A chunk that is not the next one is dropped: it is a repeat, or `require` will ask for the blob again. */
  async put(blob: string, index: number, data: Uint8Array): Promise<void> {
    const isNext = (): boolean => (this.uploads.get(blob)?.sizeBytes ?? 0) === index * LIMITS.chunkBytes;
    if (!isNext()) return;
    await this.payloads.putChunk(blob, index, data);
    if (!isNext()) return;
    const upload = this.uploads.get(blob) ?? { hash: createHash('sha256'), sizeBytes: 0 };
    upload.hash.update(data);
    upload.sizeBytes += data.length;
    this.totalBytes += data.length;
    this.uploads.delete(blob);
    this.uploads.set(blob, upload);
    if (this.uploads.size > UPLOADS_MAX) this.uploads.delete(this.uploads.keys().next().value as string);
  }

  require({ blob, sizeBytes }: BlobReference): void {
    const upload = this.uploads.get(blob);
    if (!upload || (upload.sizeBytes < sizeBytes && upload.sizeBytes % LIMITS.chunkBytes === 0)) {
      throw failure('blob-missing', `Upload blob ${blob} with blob-put, then send the step again.`);
    }
    if (upload.sizeBytes === sizeBytes && upload.hash.copy().digest('hex') === blob) return;
    this.uploads.delete(blob);
    throw failure(
      'invalid',
      `What was uploaded does not match SHA-256 ${blob}. Did the file change meanwhile?`,
    );
  }
}
