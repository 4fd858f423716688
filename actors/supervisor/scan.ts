// Replays many journals at the speed of one reader, where a node's sandboxes are much of what a shard holds.
import type { JournalKey } from '../protocol/subjects.js';
import type { Context } from '../runtime/context.js';
import type { Copy } from '../runtime/copy.js';
import { fromStore } from '../runtime/patience.js';

/** With fewer journals in a shard, reading each by itself is as quick. */
const KEYS_MIN = 8;
/** The scan is given up once it has passed over this many entries of others for each that it could use. */
const MISSES_PER_HIT = 20;
const MISSES_FREE = 10_000;

/**
 * Feeds the shard's entries to `copies`, from the first entry of the first key on. A copy that is taken out of the map
 * is fed no more. True if the shard's end was reached; otherwise this is only a head start.
 */
export async function scanInto(
  context: Context,
  shard: number,
  keys: JournalKey[],
  copies: Map<JournalKey, Copy>,
): Promise<boolean> {
  const { journal } = context;
  const first = keys.length >= KEYS_MIN ? await fromStore(journal.next(keys[0] as JournalKey, 0)) : null;
  if (!first) return false;
  context.reached('recovered-by-scan');
  let credit = MISSES_FREE;
  let reading = fromStore(journal.scan(shard, first.sequence - 1));
  for (;;) {
    const page = await reading;
    const last = page.at(-1);
    if (!last) return true;
    reading = fromStore(journal.scan(shard, last.sequence));
    reading.catch(() => {}); // It is not awaited if the scan ends here.
    let hits = 0;
    for (const stored of page) {
      const copy = copies.get(stored.key);
      if (!copy) continue;
      if (copy.feed(stored)) hits++;
      else copies.delete(stored.key);
    }
    credit += hits * MISSES_PER_HIT - (page.length - hits);
    // A page with nothing for us that is also short is the end of a shard that others keep writing to.
    if (credit < 0 || (hits === 0 && page.length < KEYS_MIN * KEYS_MIN)) return false;
  }
}
