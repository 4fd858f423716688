import assert from 'node:assert/strict';
import type { Stored } from '../ports/journal.js';
import { failure } from '../protocol/errors.js';
import type { Entry, JournalEvent, SandboxEvent } from '../protocol/events.js';
import type { SandboxInfo } from '../protocol/info.js';
import type { JournalKey } from '../protocol/subjects.js';
import { notFound } from '../sandbox/endings.js';
import { evolve, type SandboxState } from '../sandbox/state.js';
import { StepTable } from '../sandbox/step-table.js';
import type { Context } from './context.js';
import { appendEntry, decodeEntry, messagesAfter, newEntry, unreadable } from './entries.js';
import { backOff, fromStore, persist } from './patience.js';

/** Turns that may wait for one journal before callers are told to come back. */
const TURNS_MAX = 1024;

export type Decide = (state: SandboxState | null) => readonly JournalEvent[];

export interface Attempt {
  readonly info: SandboxInfo;
  /** The sequence of its `created` entry. */
  readonly start: number;
}

export interface Listener {
  /** Called once the state holds the entry, whoever wrote it. */
  folded(events: readonly JournalEvent[]): void;
}

const isMarker = (event: JournalEvent | undefined): boolean =>
  event?.type === 'voided' || event?.type === 'deleted';

/** One node's replay of one sandbox's journal, and the only way in which that node adds to it. */
export class Copy {
  state: SandboxState | null = null;
  steps = new StepTable();
  /** The sequence of the last entry folded. */
  head = 0;
  listener: Listener | null = null;
  private counter = 0;
  private start = 0;
  private earlier: Attempt[] | null = null;
  private turns = 0;
  private lastTurn: Promise<unknown> | null = null;

  constructor(
    private readonly context: Context,
    readonly key: JournalKey,
  ) {}

  /** A turn is under way. It may be waiting for a shard that is away. */
  get writing(): boolean {
    return this.turns > 0;
  }

  /** Without a number, the latest. */
  attempt(number?: number | null): Attempt | null {
    if (!this.state) return null;
    if (number == null || number === this.state.info.attempt)
      return { info: this.state.info, start: this.start };
    return this.earlier?.find(({ info }) => info.attempt === number) ?? null;
  }

  /** Folds what others have written. Throws `unavailable` if the store is away, `internal` for a bad journal. */
  catchUp(): Promise<void> {
    this.requireShortQueue();
    return this.inTurn(() => this.readOn());
  }

  /**
   * Decides on the present state, stores the events, and folds them; after a conflict it reads on and decides
   * again. `decide` may throw a refusal. Calls take turns, so one append is in flight at a time.
   */
  commit(decide: Decide): Promise<void> {
    return this.inTurn(async () => {
      for (;;) {
        const events = decide(this.state);
        if (events.length === 0 || (await this.tryAppend(events))) return;
        const before = this.head;
        await persist(this.context, 'read on after a conflict', () => this.readOn());
        if (this.head !== before) continue;
        // Retention never empties a live sandbox's journal, so that read came from a leader that has been deposed.
        if (this.state && this.state.phase !== 'ended') await backOff(this.context, 3);
        else this.forget(0);
      }
    });
  }

  /** One conditional append, for a caller that has this copy to itself. False on a conflict. */
  async tryAppend(events: readonly JournalEvent[]): Promise<boolean> {
    const { context, state } = this;
    const standsAlone = isMarker(events[0]) || events[0]?.type === 'created';
    // Folding first means that nothing is ever stored which replay would refuse.
    const nowMs = Math.round(context.clock.nowMs());
    const next = this.evolved(events, nowMs);
    const owner = next && next.phase !== 'ended' ? next.info.node : null;
    const entry = newEntry(context, standsAlone ? 0 : this.counter + 1, owner, events, nowMs);
    const sequence = await appendEntry(
      context,
      this.key,
      entry,
      this.head,
      !state || state.phase === 'ended',
    );
    if (sequence === 'conflict') return false;
    this.adopt(entry, sequence, next);
    return true;
  }

  /**
   * Folds an entry from a scan of the shard, for a caller that has this copy to itself and skips none. False if the
   * scan began too late for this journal, or the entry is bad: then the copy is of no use.
   */
  feed(stored: Stored): boolean {
    try {
      const fresh = this.head === 0;
      this.fold(stored);
      return !fresh || this.state?.info.attempt === 1;
    } catch {
      return false;
    }
  }

  /** Fetches an event that the state only knows the place of. */
  async eventAt<T extends SandboxEvent['type']>(
    sequence: number,
    type: T,
  ): Promise<SandboxEvent & { type: T }> {
    const name = this.state?.info.name ?? '';
    const stored = await fromStore(this.context.journal.next(this.key, sequence - 1));
    // A deposed leader may not have it yet. If it was purged instead, the next try finds no sandbox.
    if (!stored) throw failure('unavailable', 'The journal gave a stale answer. Try again.');
    if (stored.sequence !== sequence) throw notFound(name);
    const event = decodeEntry<SandboxEvent>(stored).events.find((one) => one.type === type);
    assert(event, `entry ${sequence} holds no ${type}`);
    return event as SandboxEvent & { type: T };
  }

  /** For work on a caller's behalf, which piles up while the store is away and callers retry. */
  requireShortQueue(): void {
    if (this.turns >= TURNS_MAX)
      throw failure('unavailable', 'Too many requests are waiting for this sandbox.');
  }

  private inTurn(work: () => Promise<void>): Promise<void> {
    this.turns++;
    const done = this.lastTurn ? this.lastTurn.then(work) : work();
    const leave = (): void => {
      if (--this.turns === 0) this.lastTurn = null;
    };
    this.lastTurn = done.then(leave, leave);
    return done;
  }

  private async readOn(): Promise<void> {
    for await (const page of messagesAfter(this.context, this.key, this.head)) {
      for (const stored of page) this.fold(stored);
    }
  }

  private fold(stored: Stored): void {
    let entry: Entry<JournalEvent>;
    let next: SandboxState | null;
    try {
      entry = decodeEntry(stored);
      const first = entry.events[0];
      if (!this.state && first?.type === 'annotated') {
        this.head = stored.sequence; // It landed while retention was purging its sandbox.
        return;
      }
      const due = isMarker(first) || first?.type === 'created' ? 0 : this.counter + 1;
      if (entry.counter !== due) assert.fail(`its counter is ${entry.counter} where ${due} is due`);
      next = this.evolved(entry.events, entry.atMs);
    } catch (error) {
      throw unreadable(stored, error);
    }
    this.adopt(entry, stored.sequence, next);
  }

  private evolved(events: readonly JournalEvent[], atMs: number): SandboxState | null {
    let state = this.state;
    for (const event of events) {
      if (event.type === 'deleted') state = null;
      else if (event.type !== 'voided') state = evolve(state, event, atMs);
    }
    return state;
  }

  private adopt(entry: Entry<JournalEvent>, sequence: number, next: SandboxState | null): void {
    for (const event of entry.events) {
      if (event.type === 'voided') continue;
      this.counter = entry.counter;
      if (event.type === 'deleted') this.forget(sequence);
      else if (event.type === 'created') this.beginAttempt(event.attempt, sequence);
      else this.steps.note(event, sequence);
    }
    this.state = next;
    this.head = sequence;
    this.listener?.folded(entry.events);
  }

  private beginAttempt(number: number, sequence: number): void {
    const before = this.attempt();
    this.earlier = before && number > 1 ? [...(this.earlier ?? []), before] : null;
    if (before) this.steps = new StepTable();
    this.start = sequence;
  }

  private forget(head: number): void {
    this.state = null;
    this.steps = new StepTable();
    this.earlier = null;
    this.head = head;
  }
}
