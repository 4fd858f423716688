import { nodeKey, type JournalKey } from '../protocol/subjects.js';
import type { Context } from '../runtime/context.js';
import { appendEntry, decodeEntry, messagesAfter, newEntry, unreadable } from '../runtime/entries.js';
import { Roll, type NodeEvent } from './roll.js';

/** One node's journal as this node has replayed it. It is this node's own, or one that it is taking over. */
export class NodeJournal {
  readonly roll = new Roll();
  readonly key: JournalKey;

  constructor(
    private readonly context: Context,
    private readonly node: string,
  ) {
    this.key = nodeKey(node);
  }

  /** Throws `unavailable` if the store is away, `internal` for a bad journal. */
  async catchUp(): Promise<void> {
    for await (const page of messagesAfter(this.context, this.key, this.roll.head)) {
      for (const stored of page) {
        try {
          this.roll.fold(decodeEntry(stored), stored.sequence);
        } catch (error) {
          throw unreadable(stored, error);
        }
      }
    }
  }

  /** False if somebody else has written since the last entry that was folded. */
  async tryAppend(events: readonly NodeEvent[], atMs?: number): Promise<boolean> {
    const { context, roll } = this;
    const entry = newEntry(
      context,
      roll.counter + 1,
      this.node === context.node ? this.node : null,
      events,
      atMs,
    );
    const sequence = await appendEntry(context, this.key, entry, roll.head);
    if (sequence === 'conflict') return false;
    roll.fold(entry, sequence);
    return true;
  }
}
