import { randomBytes } from 'node:crypto';
import type { Test } from 'tap';
import type { Blobs, ChunkAddress } from '../../actors/ports/journal.js';
import { sha256 } from '../../actors/protocol/codec.js';
import { LIMITS } from '../../actors/protocol/limits.js';
import { bytes, freshKey, text, type Open } from './samples.js';

const freshAddress = (): ChunkAddress => ({ key: freshKey(), sandboxId: 'box1', blob: 'out-1', index: 0 });

async function textsAt(blobs: Blobs, addresses: ChunkAddress[]): Promise<(string | null)[]> {
  const chunks = await Promise.all(addresses.map((address) => blobs.get(address)));
  return chunks.map((chunk) => chunk && text(chunk));
}

export async function blobsContract(t: Test, open: Open<Blobs>): Promise<void> {
  await t.test('a chunk is absent, then exactly what was last put', async (t) => {
    const blobs = await open(t);
    const address = freshAddress();
    t.equal(await blobs.get(address), null);
    for (const size of [LIMITS.chunkBytes, 0, 1]) {
      const data = randomBytes(size);
      await blobs.put(address, data);
      t.equal(sha256((await blobs.get(address))!), sha256(data), `${size} bytes`);
    }
  });

  await t.test('every part of an address counts, and a purge takes one attempt', async (t) => {
    const blobs = await open(t);
    const first = freshAddress();
    const changes = [{}, { index: 1 }, { blob: 'f'.repeat(64) }, { sandboxId: 'box10' }, { key: freshKey() }];
    const addresses = changes.map((change) => ({ ...first, ...change }));
    for (const [at, address] of addresses.entries()) await blobs.put(address, bytes(String(at)));
    t.same(await textsAt(blobs, addresses), ['0', '1', '2', '3', '4']);
    await blobs.purge(first.key, first.sandboxId);
    await blobs.purge(first.key, first.sandboxId);
    t.same(await textsAt(blobs, addresses), [null, null, null, '3', '4']);
  });
}
