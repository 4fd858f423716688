import type { Test } from 'tap';
import { hasCode } from '../../actors/protocol/errors.js';
import { nodeKey } from '../../actors/protocol/subjects.js';
import type { Store } from '../index.js';
import { allPages, appendAll, freshKey, freshWord } from './samples.js';

/** Writes ever smaller messages until not one byte fits, so that every way to just overshoot the limit is tried. */
async function fill(write: (data: Uint8Array) => Promise<void>): Promise<void> {
  for (let sizeBytes = 200_000; sizeBytes >= 0;) {
    try {
      await write(Buffer.alloc(sizeBytes));
    } catch (error) {
      if (!hasCode(error, 'store-full')) throw error;
      sizeBytes -= Math.max(20, Math.floor(sizeBytes / 20));
    }
  }
}

/** For a store of a few megabytes. */
export async function fullStoreLosesNothing(t: Test, { journal, blobs }: Store): Promise<void> {
  const key = freshKey();
  const sequences = await appendAll(journal, key, ['the oldest']);
  await fill(async (data) => {
    sequences.push(...(await appendAll(journal, key, [data], sequences.at(-1))));
    if ((await journal.next(key, 0))?.sequence !== sequences[0])
      throw new Error('The oldest entry was dropped.');
  });
  t.same(
    (await allPages((after) => journal.read(key, after))).map(({ sequence }) => sequence),
    sequences,
  );
  t.ok((await journal.used()) > 0.99, 'the use shows it');

  const chunk = { key, sandboxId: 'box', blob: 'b', index: 0 };
  let index = 1;
  await blobs.put(chunk, Buffer.from('the oldest'));
  await fill(async (data) => {
    await blobs.put({ ...chunk, index: index++ }, data);
    if (!(await blobs.get(chunk))) throw new Error('The oldest chunk was dropped.');
  });

  await t.resolves(appendAll(journal, nodeKey(freshWord()), ['released']), 'nodes can still write');
  await journal.purge(key, sequences.at(-1)! + 1);
  await blobs.purge(key, chunk.sandboxId);
  t.ok((await journal.used()) < 0.01, 'a purge makes room');
  await t.resolves(appendAll(journal, key, [Buffer.alloc(1000)]));
}
