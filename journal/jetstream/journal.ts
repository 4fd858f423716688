import type { Journal, Stored } from '../../actors/ports/journal.js';
import { failure } from '../../actors/protocol/errors.js';
import type { JournalKey } from '../../actors/protocol/subjects.js';
import type { JetStreamApi, Message } from './api.js';
import {
  BLOBS_STREAM,
  JOURNAL_PREFIX,
  NODES_PREFIX,
  NODES_STREAM,
  journalStream,
  journalSubject,
  shardStream,
} from './layout.js';
import { readPage } from './page.js';

const PAD_UNIT_BYTES = 256;
/** A consumer costs about as much as this many single reads, and in a cluster two rounds of consensus. */
const READ_SINGLY_MAX = 24;
const SCAN_SINGLY_MAX = 8;

function stored({ subject, sequence, data }: Message): Stored {
  return { key: subject.slice(JOURNAL_PREFIX.length), sequence, data };
}

/** The server ignores a condition or a bound that it cannot parse. */
function checked(sequence: number): number {
  if (Number.isSafeInteger(sequence) && sequence >= 0) return sequence;
  throw failure('internal', `${sequence} is no journal sequence.`);
}

export function createJournal(api: JetStreamApi, shardCount: number): Journal {
  let scans = 0;
  const streams = [
    NODES_STREAM,
    BLOBS_STREAM,
    ...Array.from({ length: shardCount }, (_, at) => shardStream(at)),
  ];

  /** The server finds a subject's last message by an index, but learns that there is no next one by a search. */
  async function head(key: JournalKey, after: number): Promise<Message | null> {
    checked(after);
    const last = await api.last(journalStream(key), journalSubject(key));
    return last && last.sequence > after ? last : null;
  }

  return {
    shardCount,

    async append(key, data, expected) {
      return api.store(journalSubject(key), data, checked(expected), PAD_UNIT_BYTES);
    },

    async last(key) {
      const last = await head(key, 0);
      return last && stored(last);
    },

    async next(key, sequence) {
      const last = await head(key, sequence);
      const next = last && (await api.next(journalStream(key), last.subject, sequence));
      return next && stored(next);
    },

    async read(key, after, wantedBytes) {
      const last = await head(key, after);
      if (!last) return [];
      const range = { stream: journalStream(key), subject: last.subject, after, until: last.sequence };
      // Each single read would queue behind the pages of a scan, as when a recovering node is asked for a sandbox.
      const page = await readPage(api, { ...range, wantedBytes, singlyMax: scans > 0 ? 1 : READ_SINGLY_MAX });
      // "No message" is also the server's answer when it cannot read its files. Only a purge is a good reason.
      if (page.length === 0 && (await head(key, after))?.sequence === last.sequence) {
        throw failure('unavailable', `JetStream has messages for ${key} but did not give them.`);
      }
      return page.map(stored);
    },

    async scan(shard, after) {
      const range = { stream: shardStream(shard), subject: null, after: checked(after), until: Infinity };
      scans++;
      return (await readPage(api, { ...range, singlyMax: SCAN_SINGLY_MAX }).finally(() => scans--)).map(
        stored,
      );
    },

    async end(shard) {
      return (await api.last(shardStream(shard), `${JOURNAL_PREFIX}sandbox.${shard}.>`))?.sequence ?? 0;
    },

    async purge(key, sequence) {
      // To the server, a bound of 0 or 1 means no bound.
      if (checked(sequence) > 1) await api.purge(journalStream(key), journalSubject(key), sequence);
    },

    async nodes() {
      const { state } = await api.info(NODES_STREAM, { subjects_filter: `${NODES_PREFIX}*` });
      return Object.keys(state.subjects ?? {}).map((subject) => subject.slice(NODES_PREFIX.length));
    },

    async used() {
      const infos = await Promise.all(streams.map((stream) => api.info(stream)));
      return Math.min(1, Math.max(0, ...infos.map(({ state, config }) => state.bytes / config.max_bytes)));
    },
  };
}
