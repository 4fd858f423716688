import type { Context } from '../runtime/context.js';
import { detach, persist } from '../runtime/patience.js';
import { NodeJournal } from './node-journal.js';
import type { NodeEvent, Roll } from './roll.js';

/** Keeps an entry far below the size of a message. */
const EVENTS_PER_ENTRY = 2000;
/** A longer gap between two of the node's entries, in heartbeats, is an outage. */
const OUTAGE_BEATS = 3;

interface Waiting {
  readonly event: NodeEvent | null;
  readonly resolve: (stored: boolean) => void;
}

/** The only writer of this node's journal. All that comes while one append is in flight goes into the next. */
export class Membership {
  readonly roll: Roll;
  /** Called when a conflict shows that another node has fenced this one. */
  onFenced: () => void = () => {};
  private readonly journal: NodeJournal;
  private waiting: Waiting[] = [];
  private writing = false;
  private ours = false;

  constructor(private readonly context: Context) {
    this.journal = new NodeJournal(context, context.node);
    this.roll = this.journal.roll;
  }

  /** Replays the journal and takes it over from the daemon before. A fence stays until `unfence`. */
  async open(): Promise<void> {
    do await persist(this.context, 'replay the node journal', () => this.journal.catchUp());
    while (!this.roll.fenced && !(await this.append([{ type: 'started', boot: this.context.boot }])));
  }

  async unfence(): Promise<void> {
    await this.record({ type: 'started', boot: this.context.boot });
  }

  /** Null only renews the node's lease. Gives false for an admission that a fence forbids. */
  record(event: NodeEvent | null): Promise<boolean> {
    return new Promise((resolve) => {
      this.waiting.push({ event, resolve });
      if (this.writing) return;
      this.writing = true;
      this.writeAll().catch((error: Error) => this.context.fatal(error));
    });
  }

  private async writeAll(): Promise<void> {
    while (this.waiting.length > 0) {
      const batch = this.waiting.splice(0, EVENTS_PER_ENTRY);
      const allowed = ({ event }: Waiting): boolean => !(this.roll.fenced && event?.type === 'admitted');
      let stored: boolean[];
      for (;;) {
        stored = batch.map(allowed);
        if (await this.append(batch.filter(allowed).flatMap(({ event }) => event ?? []))) break;
        await this.readConflict();
      }
      batch.forEach(({ resolve }, index) => resolve(stored[index] === true));
      const entriesMax = Math.max(this.context.settings.compactAfterEntries, this.roll.members.size);
      const hasLeft = batch.some(({ event }) => event?.type === 'left');
      if (this.roll.entriesSinceSnapshot > entriesMax && !hasLeft) await this.compact();
    }
    this.writing = false;
  }

  /** Each entry accounts for the time since the one before, so that no outage is ever taken for idle time. */
  private async append(events: readonly NodeEvent[]): Promise<boolean> {
    const { clock, settings } = this.context;
    const [fromMs, toMs] = [this.roll.aliveAtMs, Math.round(clock.nowMs())];
    const usualGapMs = this.ours ? OUTAGE_BEATS * settings.heartbeatMs : 0;
    const outage: NodeEvent[] =
      fromMs !== null && toMs - fromMs > usualGapMs ? [{ type: 'outage', fromMs, toMs }] : [];
    if (!(await this.journal.tryAppend([...events, ...outage], toMs))) return false;
    this.ours ||= this.roll.boot === this.context.boot;
    return true;
  }

  private async readConflict(): Promise<void> {
    const { context, roll } = this;
    const wasFenced = roll.fenced;
    await persist(context, 'replay the node journal', () => this.journal.catchUp());
    if (this.ours && roll.boot !== context.boot) {
      throw new Error(
        `Another daemon has started as node "${context.node}". Give each node an id of its own.`,
      );
    }
    if (roll.fenced && !wasFenced) this.onFenced();
  }

  private async compact(): Promise<void> {
    const { context, roll } = this;
    const { boot, draining, fenced, outages } = roll;
    const events: NodeEvent[] = [{ type: 'snapshot', boot, draining, fenced, outages }];
    for (const [id, key] of roll.members) events.push({ type: 'admitted', id, key });
    let start = 0;
    while (events.length > 0) {
      if (!(await this.append(events.splice(0, EVENTS_PER_ENTRY)))) return this.readConflict();
      start ||= roll.head;
    }
    context.reached('membership-compacted');
    const purge = persist(context, 'purge the node journal', () =>
      context.journal.purge(this.journal.key, start),
    );
    detach(context, 'compact the node journal', purge);
  }
}
