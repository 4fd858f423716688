// A child lives only if its fork became whole. It learns that from its parent's journal, whichever node has died.
import { sleep } from '../ports/world.js';
import type { JournalEvent, Parentage } from '../protocol/events.js';
import { projectOf, sandboxKey, type JournalKey } from '../protocol/subjects.js';
import { forkFailed } from '../sandbox/fork.js';
import type { SandboxState } from '../sandbox/state.js';
import type { SandboxActor } from './actor.js';
import type { Context } from './context.js';
import { decodeEntry, messagesAfter } from './entries.js';
import { persist } from './patience.js';

/** Nearly every child has taken a step by then, which spares the look. */
const LOOK_AFTER_MS = 5000;

/** 'unknown': the parent has been deleted or purged. */
async function verdictOn(
  context: Context,
  key: JournalKey,
  parent: Parentage,
): Promise<'whole' | 'failed' | 'open' | 'unknown'> {
  let first = true;
  for await (const page of messagesAfter(context, key, parent.sequence - 1)) {
    if (first && page[0]?.sequence !== parent.sequence) return 'unknown';
    first = false;
    for (const event of page.flatMap((stored) => decodeEntry<JournalEvent>(stored).events)) {
      if (event.type === 'step-finished' && event.number === parent.step)
        return event.error ? 'failed' : 'whole';
      if (event.type === 'ended') return 'failed';
    }
  }
  // An empty answer may be a stale one, so it settles nothing.
  return 'open';
}

/**
 * The parent's worker learns of a child only from a whole fork, so a step of its own is proof. Anybody else may have
 * found the child by its name.
 */
export function mayBeOrphan({ info, positions, token, creatorToken }: SandboxState): boolean {
  return info.parent != null && !(positions > 0 && token === creatorToken);
}

/** Ends the child if its fork fails. */
export async function endIfOrphaned(context: Context, actor: SandboxActor): Promise<void> {
  const parent = actor.live?.info.parent as Parentage;
  const key = sandboxKey(projectOf(actor.copy.key), parent.name, context.journal.shardCount);
  for (;;) {
    await sleep(context.clock, LOOK_AFTER_MS);
    if (!actor.live || !mayBeOrphan(actor.live)) return;
    const verdict = await persist(context, 'read a fork', () => verdictOn(context, key, parent));
    if (verdict === 'open') continue;
    if (verdict !== 'failed') return;
    context.reached('child-orphaned');
    return actor.end(forkFailed);
  }
}
