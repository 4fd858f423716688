// Reading and writing the entries of any journal.
import assert from 'node:assert/strict';
import type { Stored } from '../ports/journal.js';
import { decode, encode } from '../protocol/codec.js';
import { failure, messageOf, type RollboxError } from '../protocol/errors.js';
import { JOURNAL_FORMAT, type Entry } from '../protocol/events.js';
import type { JournalKey } from '../protocol/subjects.js';
import type { Context } from './context.js';
import { backOff, fromStore, persist } from './patience.js';

/** Throws if the message is damaged, or from a later release. */
export function decodeEntry<E>(stored: Stored): Entry<E> {
  const entry = decode(stored.data) as Entry<E> | null;
  if (entry?.format !== JOURNAL_FORMAT) assert.fail(`its format is ${entry?.format}, not ${JOURNAL_FORMAT}`);
  assert(Array.isArray(entry.events), 'it has no events');
  return entry;
}

export function unreadable(stored: Stored, cause: unknown): RollboxError {
  return failure(
    'internal',
    `Entry ${stored.sequence} of journal ${stored.key} cannot be replayed: ${messageOf(cause)}. ` +
      'If a newer release wrote it, upgrade this node.',
  );
}

export function newEntry<E>(
  context: Context,
  counter: number,
  owner: string | null,
  events: readonly E[],
  atMs = Math.round(context.clock.nowMs()),
): Entry<E> {
  return { format: JOURNAL_FORMAT, counter, writeId: context.random.id(), atMs, owner, events };
}

/** Every message of a journal after `sequence`. Throws `unavailable` if the store is away. */
export async function* messagesAfter(
  context: Context,
  key: JournalKey,
  sequence: number,
): AsyncGenerator<Stored[]> {
  for (let after = sequence; ;) {
    const page = await fromStore(context.journal.read(key, after));
    const last = page.at(-1);
    if (!last) return;
    yield page;
    after = last.sequence;
  }
}

function wrote(stored: Stored, writeId: string): boolean {
  try {
    return decodeEntry(stored).writeId === writeId;
  } catch {
    return false; // Not ours, then. Replay reports what is wrong with it.
  }
}

/**
 * Appends `entry` after sequence `expected`, and leaves no doubt: it gives the entry's sequence, or 'conflict' once
 * the entry can never land. It waits for as long as the store is away or full.
 *
 * `purgeable` says that retention may have emptied the journal, which is then a conflict too.
 */
export async function appendEntry(
  context: Context,
  key: JournalKey,
  entry: Entry<unknown>,
  expected: number,
  purgeable = false,
): Promise<number | 'conflict'> {
  const { journal } = context;
  const data = encode(entry);
  for (let failures = 0; ; failures++) {
    let outcome: number | 'conflict';
    try {
      outcome = await journal.append(key, data, expected);
    } catch (error) {
      context.reached('append-in-doubt');
      if (failures % 60 === 5)
        context.logger.warn({ key, cause: messageOf(error) }, 'still trying to append');
      outcome = 'conflict';
    }
    if (outcome !== 'conflict') return outcome;

    // Only the message that follows `expected` tells whose write won. If none does yet, ours may still land.
    const winner = await persist(context, 'read back an append', () => journal.next(key, expected));
    if (winner) {
      const ours = wrote(winner, entry.writeId);
      context.reached(ours ? 'append-found-stored' : 'append-conflict');
      return ours ? winner.sequence : 'conflict';
    }
    if (purgeable && expected > 0 && !(await persist(context, 'read a journal', () => journal.last(key)))) {
      return 'conflict';
    }
    await backOff(context, failures);
  }
}
