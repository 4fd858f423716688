// Where things are stored. These names are a stored format.
import type { ChunkAddress } from '../../actors/ports/journal.js';
import { failure } from '../../actors/protocol/errors.js';
import { ID_PATTERN, shardOf, type JournalKey } from '../../actors/protocol/subjects.js';

export const SETUP_STREAM = 'ROLLBOX_SETUP';
export const NODES_STREAM = 'ROLLBOX_NODES';
export const BLOBS_STREAM = 'ROLLBOX_BLOBS';

export const SETUP_SUBJECT = 'rollbox-setup.v1';
export const JOURNAL_PREFIX = 'rollbox-journal.v1.';
export const NODES_PREFIX = `${JOURNAL_PREFIX}node.`;
const BLOB_PREFIX = 'rollbox-blob.v1.';

/** Every stream's limit is a multiple of this. padding.ts says why. */
export const LIMIT_UNIT_BYTES = 512;
const NODES_BYTES_MIN = 8 * 2 ** 20;

const KEY_PATTERN = /^(node|project|sandbox\.(0|[1-9]\d{0,3})\.[\w-]{1,64})\.[\w-]{1,64}$/;

export interface StreamPlan {
  readonly name: string;
  readonly subjects: readonly string[];
  readonly bytesMax: number;
}

export function shardStream(shard: number): string {
  return `ROLLBOX_SHARD_${shard}`;
}

/** Each stream has room of its own, so nodes can still record releases when events or blobs have filled theirs. */
export function planStreams(shardCount: number, bytesMax: number): StreamPlan[] {
  const share = (part: number): number => Math.floor((bytesMax * part) / LIMIT_UNIT_BYTES) * LIMIT_UNIT_BYTES;
  return [
    {
      name: NODES_STREAM,
      subjects: [`${NODES_PREFIX}*`, `${JOURNAL_PREFIX}project.*`],
      bytesMax: Math.max(share(0.05), NODES_BYTES_MIN),
    },
    { name: BLOBS_STREAM, subjects: [`${BLOB_PREFIX}>`], bytesMax: share(0.5) },
    ...Array.from({ length: shardCount }, (_, shard) => ({
      name: shardStream(shard),
      subjects: [`${JOURNAL_PREFIX}sandbox.${shard}.>`],
      bytesMax: share(0.45 / shardCount),
    })),
  ];
}

/** A wildcard or an empty word in a subject would read, or purge, other sandboxes' messages. */
function word(text: string, pattern: RegExp, what: string): string {
  if (!pattern.test(text)) throw failure('internal', `${JSON.stringify(text)} is no ${what}.`);
  return text;
}

export function journalSubject(key: JournalKey): string {
  return JOURNAL_PREFIX + word(key, KEY_PATTERN, 'journal key');
}

export function journalStream(key: JournalKey): string {
  const shard = shardOf(key);
  return shard === null ? NODES_STREAM : shardStream(shard);
}

/** What the subjects of all the chunks of one attempt begin with. */
export function attemptPrefix(key: JournalKey, sandboxId: string): string {
  return `${BLOB_PREFIX}${word(key, KEY_PATTERN, 'journal key')}.${word(sandboxId, ID_PATTERN, 'sandbox id')}.`;
}

export function chunkSubject({ key, sandboxId, blob, index }: ChunkAddress): string {
  const name = word(blob, /^[0-9a-z-]{1,128}$/, 'blob name');
  return `${attemptPrefix(key, sandboxId)}${name}.${word(String(index), /^\d+$/, 'chunk index')}`;
}
