// One node's replay of the journal of projects, and the only way in which it adds to it. All projects and all
// counted use are in this one journal, so its conditional append orders every race between them.
import assert from 'node:assert/strict';
import type { Stored } from '../ports/journal.js';
import { failure } from '../protocol/errors.js';
import { PROJECTS_KEY } from '../protocol/subjects.js';
import type { Context } from '../runtime/context.js';
import { appendEntry, decodeEntry, messagesAfter, newEntry, unreadable } from '../runtime/entries.js';
import { detach, persist } from '../runtime/patience.js';
import type { ProjectEvent, TreeEvent } from './events.js';
import { Tree } from './tree.js';

/** An entry takes no further decision once it has this many events. */
const EVENTS_PER_ENTRY = 250;
/** So many events take about as much room as an entry's own fields and padding. */
const EVENTS_AS_AN_ENTRY = 2;
const WAITING_MAX = 20_000;

/** The tree as it will be if the entry that is being made is stored. */
export interface Draft {
  readonly tree: Tree;
  record(events: readonly ProjectEvent[]): void;
  /** Runs if that entry loses to another node's. The decision is then made again. */
  onLoss(undo: () => void): void;
}

interface Waiting {
  /** Gives what tells the caller, once the entry is stored. */
  readonly decide: (draft: Draft) => () => void;
  readonly reject: (error: unknown) => void;
}

const isTreeEvent = (event: ProjectEvent): event is TreeEvent =>
  event.type !== 'restating' && event.type !== 'restated';

export class ProjectJournal {
  /** It holds only what is stored, and is replaced when a replay begins anew. */
  tree = new Tree();
  head = 0;
  /** When the latest read to the journal's end began, on the monotonic clock. */
  readAtMs = -Infinity;
  /** A replay that began after a purge, until it has met everything again. */
  private partial: { readonly tree: Tree; readonly from: number } | null = null;
  private counter = -1;
  /** In entries, since the last compaction began. */
  private grownBy = 0;
  private restatingAt = 0;
  private compacting = false;
  private waiting: Waiting[] = [];
  private working = false;

  constructor(private readonly context: Context) {}

  /** Reads what was stored before this call. Callers share the reading. */
  refresh(): Promise<void> {
    return this.commit(() => {});
  }

  /**
   * Reads on, decides, and stores what `decide` has recorded; after a conflict it decides again. All that comes while
   * one append is in flight goes into the next. Throws what `decide` throws, or `unavailable` if the store is away.
   */
  commit<T>(decide: (draft: Draft) => T): Promise<T> {
    return new Promise((resolve, reject) => {
      if (this.waiting.length >= WAITING_MAX)
        throw failure('unavailable', 'Too many requests are waiting for the journal of projects. Try again.');
      this.waiting.push({ decide: (draft) => resolve.bind(null, decide(draft)), reject });
      if (this.working) return;
      this.working = true;
      detach(this.context, 'write the journal of projects', this.work());
    });
  }

  private async work(): Promise<void> {
    while (this.waiting.length > 0) {
      const batch = this.waiting.splice(0);
      try {
        await this.readOn();
        const answered = await this.turn(batch);
        this.waiting = [...batch.slice(answered), ...this.waiting];
      } catch (error) {
        for (const { reject } of batch) reject(error);
      }
    }
    this.working = false;
  }

  /** Gives how many of `batch` it has answered. */
  private async turn(batch: readonly Waiting[]): Promise<number> {
    const { context, tree } = this;
    const events: ProjectEvent[] = [];
    const inverses: TreeEvent[][] = [];
    const undos: (() => void)[] = [];
    const answers: (() => void)[] = [];
    const draft: Draft = {
      tree,
      onLoss: (undo) => undos.push(undo),
      record(recorded) {
        events.push(...recorded);
        for (const event of recorded.filter(isTreeEvent)) {
          inverses.push(tree.inverseOf(event));
          tree.apply(event);
        }
      },
    };
    for (const { decide, reject } of batch) {
      if (events.length >= EVENTS_PER_ENTRY) break;
      try {
        answers.push(decide(draft));
      } catch (error) {
        answers.push(() => reject(error));
      }
    }
    for (const event of inverses.reverse().flat()) tree.apply(event);

    if (events.length > 0) {
      const entry = newEntry(context, this.counter + 1, null, events);
      const sequence = await appendEntry(context, PROJECTS_KEY, entry, this.head);
      if (sequence === 'conflict') {
        for (const undo of undos) undo();
        return 0;
      }
      this.fold(entry.counter, events, sequence);
      this.compactIfDue();
    }
    for (const answer of answers) answer();
    return answers.length;
  }

  private async readOn(): Promise<void> {
    const startedAtMs = this.context.clock.monotonicMs();
    for await (const page of messagesAfter(this.context, PROJECTS_KEY, this.head)) {
      for (const stored of page) this.replay(stored);
    }
    if (this.partial) throw failure('unavailable', 'The journal gave a stale answer. Try again.');
    this.readAtMs = startedAtMs;
  }

  private replay(stored: Stored): void {
    try {
      const { counter, events } = decodeEntry<ProjectEvent>(stored);
      this.fold(counter, events, stored.sequence);
    } catch (error) {
      throw unreadable(stored, error);
    }
  }

  private fold(counter: number, events: readonly ProjectEvent[], sequence: number): void {
    assert(counter > this.counter, `its counter is ${counter} where ${this.counter + 1} is due`);
    if (counter > this.counter + 1) this.partial = { tree: new Tree(), from: sequence };
    this.grownBy += 1 + events.length / EVENTS_AS_AN_ENTRY;
    for (const event of events) {
      if (event.type === 'restating') [this.grownBy, this.restatingAt] = [0, sequence];
      else if (event.type !== 'restated') (this.partial ?? this).tree.apply(event);
      else if (this.partial && event.from >= this.partial.from)
        [this.tree, this.partial] = [this.partial.tree, null];
    }
    this.counter = counter;
    this.head = sequence;
  }

  private compactIfDue(): void {
    const { context } = this;
    const entriesMax = context.settings.compactAfterEntries + 2 * this.tree.factCount;
    if (this.compacting || this.grownBy <= entriesMax) return;
    this.compacting = true;
    const compacted = this.compact().finally(() => (this.compacting = false));
    detach(context, 'compact the journal of projects', compacted);
  }

  /** If this is cut short, nothing is purged, and a later writer starts over. */
  private async compact(): Promise<void> {
    const { context } = this;
    const commit = <T>(decide: (draft: Draft) => T): Promise<T> =>
      persist(context, 'compact the journal of projects', () => this.commit(decide));
    await commit((draft) => draft.record([{ type: 'restating' }]));
    const from = this.restatingAt;
    const statements = [
      ...this.tree.root.descendants.map(
        ({ id }) =>
          (tree: Tree) =>
            tree.statementOf(id),
      ),
      ...[...this.tree.terms.keys()].map(
        (node) => (tree: Tree) => tree.inverseOf({ type: 'term', node, term: 0 }),
      ),
    ];
    while (statements.length > 0) {
      const some = statements.splice(0, EVENTS_PER_ENTRY);
      await Promise.all(some.map((state) => commit((draft) => draft.record(state(draft.tree)))));
    }
    await commit((draft) => draft.record([{ type: 'restated', from }]));
    await persist(context, 'purge the journal of projects', () => context.journal.purge(PROJECTS_KEY, from));
  }
}
