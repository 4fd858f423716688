// What a shard holds now. A purge leaves no message behind, so this is how a reader learns of one.
import type { JournalKey } from '../../actors/protocol/subjects.js';
import type { JetStreamApi } from './api.js';
import { JOURNAL_PREFIX, shardStream } from './layout.js';

export interface Extent {
  /** The last sequence that was given out. */
  readonly last: number;
  /** How many messages have ever been purged. */
  readonly removed: number;
}

export interface Census {
  extent(shard: number): Promise<Extent>;
  /** The journals that have messages. While the shard changes, some may be left out. */
  keys(shard: number): Promise<Set<JournalKey>>;
}

export function createCensus(api: JetStreamApi): Census {
  return {
    async extent(shard) {
      const { state } = await api.info(shardStream(shard));
      return { last: state.last_seq, removed: state.last_seq - state.messages };
    },

    async keys(shard) {
      const keys = new Set<JournalKey>();
      for (let offset = 0; ;) {
        const { state } = await api.info(shardStream(shard), { subjects_filter: '>', offset });
        const subjects = Object.keys(state.subjects ?? {});
        for (const subject of subjects) keys.add(subject.slice(JOURNAL_PREFIX.length));
        offset += subjects.length;
        if (subjects.length === 0 || offset >= (state.num_subjects ?? 0)) return keys;
      }
    },
  };
}
