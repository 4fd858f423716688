import { randomBytes } from 'node:crypto';
import t from 'tap';
import { sha256 } from '../protocol/codec.js';
import { LIMITS } from '../protocol/limits.js';
import { memoryContext } from '../testing/memory.js';
import { Payloads } from './payloads.js';
import { Uploads } from './uploads.js';

const { chunkBytes, inlineBytes } = LIMITS;
const cut = (data, size) =>
  Array.from({ length: Math.ceil(data.length / size) }, (_, at) => data.subarray(at * size, (at + 1) * size));

t.test('bytes of every awkward size come back, from any offset', async (t) => {
  for (const size of [0, inlineBytes, inlineBytes + 1, chunkBytes, chunkBytes + 1, 3 * chunkBytes - 1]) {
    for (const pieceBytes of [70_001, 4 * chunkBytes]) {
      const payloads = new Payloads(memoryContext(), 'key', 'id');
      const data = randomBytes(size);
      const kept = await payloads.keep('blob', cut(data, pieceBytes));
      t.equal(kept instanceof Uint8Array, size <= inlineBytes);
      const pieces = [];
      for await (const piece of payloads.source(kept).read(size >> 1)) pieces.push(piece);
      t.equal(sha256(Buffer.concat(pieces)), sha256(data.subarray(size >> 1)), `${size} bytes`);
    }
  }
});

t.test('an upload counts only when it is whole and matches its name', async (t) => {
  const uploads = new Uploads(new Payloads(memoryContext(), 'key', 'id'));
  const data = randomBytes(chunkBytes + 10);
  const [first, second] = cut(data, chunkBytes);
  const reference = { blob: sha256(data), sizeBytes: data.length };
  await uploads.put(reference.blob, 1, second);
  await uploads.put(reference.blob, 0, first);
  await uploads.put(reference.blob, 0, first);
  t.throws(() => uploads.require(reference), { code: 'blob-missing' });
  await uploads.put(reference.blob, 1, Buffer.alloc(10));
  t.throws(() => uploads.require(reference), { code: 'invalid' });
  await uploads.put(reference.blob, 0, first);
  await uploads.put(reference.blob, 1, second);
  t.doesNotThrow(() => uploads.require(reference));
});
