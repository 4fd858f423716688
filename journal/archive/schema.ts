// The tables of a node's search index, which are also those of an export.

/** "RlBx", in the file's header. */
export const APPLICATION_ID = 0x526c4278;

/** An export is a stored format. After any change here, raise this, and go on reading the old ones. */
export const FORMAT = 1;

/**
 * A rollout is one attempt. Its `id` grows with its time of creation, so every index is in that order.
 * A step's `place` is explained below; its input and output are the `texts` 2 * place and 2 * place + 1.
 * `trigrams` only names the texts that may hold a string, which makes it a fraction of the size of one with positions.
 * `cursors` is filled only in an index; `events`, `chunks` and `outages` only in an export.
 */
export const SCHEMA = `
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE cursors (shard INTEGER PRIMARY KEY, sequence INTEGER NOT NULL, removed INTEGER NOT NULL);
CREATE TABLE rollouts (
  id INTEGER PRIMARY KEY, project TEXT NOT NULL, latest INTEGER NOT NULL, status TEXT, live INTEGER,
  reward REAL, blame TEXT, timed_out INTEGER, created_at REAL, last_at REAL, parent_id TEXT,
  name TEXT NOT NULL, attempt INTEGER NOT NULL
);
CREATE INDEX rollouts_by_project ON rollouts (project, id);
CREATE INDEX rollouts_by_parent ON rollouts (parent_id, id) WHERE parent_id IS NOT NULL;
CREATE TABLE summaries (
  rollout INTEGER PRIMARY KEY, journal TEXT NOT NULL, sequence INTEGER NOT NULL, summary BLOB, outages BLOB
);
CREATE INDEX summaries_by_journal ON summaries (journal, sequence);
CREATE TABLE labels (
  rollout INTEGER, name TEXT, value TEXT NOT NULL, project TEXT NOT NULL, PRIMARY KEY (rollout, name)
) WITHOUT ROWID;
CREATE INDEX labels_by_value ON labels (project, name, value, rollout);
CREATE TABLE steps (
  place INTEGER PRIMARY KEY, kind TEXT NOT NULL, at REAL NOT NULL, title TEXT NOT NULL,
  outcome TEXT, exit_code INTEGER, blame TEXT
);
CREATE INDEX steps_by_outcome ON steps (outcome) WHERE outcome IS NOT NULL;
CREATE INDEX steps_by_blame ON steps (blame) WHERE blame IS NOT NULL;
CREATE TABLE texts (id INTEGER PRIMARY KEY, text TEXT NOT NULL);
CREATE VIRTUAL TABLE trigrams USING fts5(text, tokenize=trigram, detail=none, content='', contentless_delete=1);
CREATE TABLE events (rollout INTEGER, number INTEGER, event BLOB NOT NULL, PRIMARY KEY (rollout, number));
CREATE TABLE chunks (
  rollout INTEGER, blob TEXT, number INTEGER, data BLOB NOT NULL, PRIMARY KEY (rollout, blob, number)
);
PRAGMA application_id = ${APPLICATION_ID};
PRAGMA user_version = ${FORMAT};
`;

/** The rows of `chunks` under this name, which no blob can have, are a rollout's calls: one whole record each. */
export const CALLS_BLOB = '/calls';

/** An export belongs to no project. */
export const EXPORT_PROJECT = '';

const STEP_BITS = 17n;
export const STEP_NUMBER_MAX = 2 ** Number(STEP_BITS) - 1;
export const ROLLOUT_ID_MAX = 2 ** 45 - 1;
/** A rollout's id is the first free one from this many times its `createdAtMs`. */
export const IDS_PER_MS = 4;

/** Places grow in the order of a search's results: the newest rollout first, and each one's steps in their order. */
export function placeOf(rollout: number, step: number): bigint {
  return (BigInt(ROLLOUT_ID_MAX - rollout) << STEP_BITS) + BigInt(step);
}

export const rolloutAt = (place: bigint): number => ROLLOUT_ID_MAX - Number(place >> STEP_BITS);
export const stepAt = (place: bigint): number => Number(place & BigInt(STEP_NUMBER_MAX));

export type Side = 'input' | 'output';
export const textId = (place: bigint, side: Side): bigint => 2n * place + (side === 'input' ? 0n : 1n);
