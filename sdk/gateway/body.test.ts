import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import t from 'tap';
import { z } from 'zod';
import { parseJson } from './body.js';
import { GATEWAY_LIMITS } from './limits.js';
import { Room } from './room.js';

const KiB = 1024;
const parsed = (text: string): unknown => parseJson(Buffer.from(text), z.unknown());

await t.test('JSON is refused by its shape, before it is parsed', async (t) => {
  const { jsonDepth, jsonValues } = GATEWAY_LIMITS;
  const nested = (depth: number): string => '['.repeat(depth) + ']'.repeat(depth);
  t.ok(parsed(nested(jsonDepth)));
  t.throws(() => parsed(nested(jsonDepth + 1)), { status: 400, message: /64 levels/ });
  t.ok(parsed(JSON.stringify(Array(jsonValues).fill(0))));
  t.throws(() => parsed(JSON.stringify(Array(jsonValues + 1).fill(0))), { status: 413, message: /values/ });
  const texts = ['\\', '"[,'.repeat(jsonValues), '\\"', '{'.repeat(99)];
  t.strictSame(parsed(JSON.stringify(texts)), texts, 'text is not counted');
});

await t.test('large bodies wait for room, and small ones never', async (t) => {
  const read = (share, kibibytes: number): Promise<Buffer> =>
    buffer(share.admit(Readable.from(Array(kibibytes).fill(Buffer.alloc(KiB)))));
  const patient = new Room(100 * KiB, 3_600_000);
  const first = patient.share();
  await read(first, 164);
  const waiting = read(patient.share(), 164).then(() => 'large');
  t.equal(await Promise.race([waiting, read(patient.share(), 64).then(() => 'small')]), 'small');
  first.release();
  t.equal(await waiting, 'large');

  const strict = new Room(100 * KiB, 0);
  await t.rejects(read(strict.share(), 165), { code: 'overloaded' });
  t.equal((await read(strict.share(), 164)).length, 164 * KiB, 'a refused one holds nothing');
});
