import pLimit from 'p-limit';
import { sha256 } from '../protocol/codec.js';
import { hasCode } from '../protocol/errors.js';
import type { CallEvent, JournalEvent } from '../protocol/events.js';
import type { JournalKey } from '../protocol/subjects.js';
import type { Context } from '../runtime/context.js';
import { decodeEntry, messagesAfter } from '../runtime/entries.js';
import { fromStore } from '../runtime/patience.js';
import type { Indexer } from './indexer.js';
import type { Peers } from './peers.js';

const KEYS_PER_ROUND = 200;
/** A purge holds up its shard's appends, so only a few run at once. */
const PURGES_AT_ONCE = 2;

/** Removes a journal's entries before `sequence`. Their blobs go first, so that a crash leaves none unnamed. */
export async function purgeBefore(context: Context, key: JournalKey, sequence: number): Promise<void> {
  for await (const page of messagesAfter(context, key, 0)) {
    for (const stored of page) {
      const [first] = stored.sequence < sequence ? decodeEntry<JournalEvent | CallEvent>(stored).events : [];
      if (first?.type === 'created' || first?.type === 'call-storing')
        await fromStore(context.blobs.purge(key, first.id));
    }
  }
  await fromStore(context.journal.purge(key, sequence));
}

/** Purges trajectories that have been finished for the retention time. Two nodes purging one does no harm. */
export class Retention {
  constructor(
    private readonly context: Context,
    private readonly peers: Peers,
    private readonly indexer: Indexer,
  ) {}

  async sweep(): Promise<void> {
    const { catalog, clock, journal, settings } = this.context;
    for (let shard = 0; shard < journal.shardCount; shard++) {
      // One node indexes each shard for this. The others only clear out rows that a query once brought in.
      if (this.isOurs(shard)) await this.indexer.catchUp(shard);
      const beforeMs = clock.nowMs() - settings.retentionMs;
      for (;;) {
        const keys = catalog.finishedBefore(shard, beforeMs, KEYS_PER_ROUND);
        const gone = await pLimit(PURGES_AT_ONCE).map(keys, (key) =>
          this.purgeIfDue(key, beforeMs).catch((err: unknown) => this.passOver(key, err)),
        );
        if (gone.includes(false)) await this.indexer.catchUp(shard);
        if (keys.length < KEYS_PER_ROUND || !gone.includes(true)) break;
      }
    }
  }

  /** A journal that this release cannot read is kept, and holds up no other. */
  private passOver(key: JournalKey, err: unknown): false {
    if (hasCode(err, 'unavailable')) throw err;
    this.context.logger.warn({ err, key }, 'left a trajectory unpurged');
    return false;
  }

  private isOurs(shard: number): boolean {
    const rank = (node: string): string => sha256(`${shard} ${node}`);
    const ours = rank(this.context.node);
    return this.peers.all.every((peer) => this.peers.isSilent(peer) || rank(peer.node) < ours);
  }

  /** The index only suggests. The journal's last entry decides, and bounds the purge. */
  private async purgeIfDue(key: JournalKey, beforeMs: number): Promise<boolean> {
    const { context } = this;
    const last = await fromStore(context.journal.last(key));
    if (last) {
      const { owner, atMs } = decodeEntry(last);
      if (owner !== null || atMs >= beforeMs) return false;
      await purgeBefore(context, key, last.sequence + 1);
      context.reached('trajectory-purged');
    }
    // The name may have been used again, and indexed, meanwhile.
    if ((context.catalog.get(key)?.finishedAtMs ?? Infinity) < beforeMs) context.catalog.remove(key);
    return true;
  }
}
