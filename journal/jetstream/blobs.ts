import type { Blobs } from '../../actors/ports/journal.js';
import type { JetStreamApi } from './api.js';
import { BLOBS_STREAM, LIMIT_UNIT_BYTES, attemptPrefix, chunkSubject } from './layout.js';

/** One subject a chunk, in a stream that keeps one message a subject. A writer that dies orphans nothing. */
export function createBlobs(api: JetStreamApi): Blobs {
  return {
    async put(address, data) {
      await api.store(chunkSubject(address), data, null, LIMIT_UNIT_BYTES);
    },

    async get(address) {
      return (await api.last(BLOBS_STREAM, chunkSubject(address)))?.data ?? null;
    },

    async purge(key, sandboxId) {
      await api.purge(BLOBS_STREAM, `${attemptPrefix(key, sandboxId)}>`);
    },
  };
}
