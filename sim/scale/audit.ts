import type { Stored } from '../../actors/ports/journal.js';
import { decode } from '../../actors/protocol/codec.js';
import type { Entry, JournalEvent, SandboxEvent } from '../../actors/protocol/events.js';
import { shardOf, type JournalKey } from '../../actors/protocol/subjects.js';
import type { Check, Verdict } from '../judge/verdict.js';
import type { Box } from '../world/box.js';
import { Column } from '../world/column.js';
import type { Ledger } from '../world/ledger.js';
import type { StoreObserver } from '../world/store.js';

/** The states of an attempt. It begins at 0, while it is being created. */
const [READY, ENDED, LOST] = [1, 2, 3];

/**
 * The judge for hundreds of thousands of sandboxes, at a row of integers each. It relies on the scenario's
 * workers taking one step at a time, and on there being no fault but the losses that it is told of.
 */
export class Audit implements StoreObserver, Ledger {
  readonly deadNodes = new Set<string>();
  readonly totals = { created: 0, ready: 0, ended: 0, lost: 0, steps: 0, sandboxBytes: 0, stepBytes: 0 };
  private readonly byId = new Map<string, number>();
  private readonly byKey = new Map<JournalKey, number>();
  private readonly words: string[] = [];
  private readonly wordNumbers = new Map<string, number>();
  private readonly rows = {
    state: new Column(),
    counter: new Column(),
    node: new Column(),
    holder: new Column(),
    accepted: new Column(),
    begun: new Column(),
    ran: new Column(),
    finished: new Column(),
  };

  constructor(
    private readonly verdict: Verdict,
    private readonly sandboxesMax: number,
  ) {}

  /** Attempts that the journal has live on a dead node. */
  stranded(): number {
    const { state, node } = this.rows;
    const dead = new Set([...this.deadNodes].map((name) => this.wordNumbers.get(name)));
    let count = 0;
    for (let row = 0; row < state.length; row++)
      if (state.get(row) < ENDED && dead.has(node.get(row))) count++;
    return count;
  }

  /** A worker was given `stdout` for step `number`, whose command prints how many have run in the sandbox. */
  answered(id: string, number: number, stdout: string): void {
    this.demand(
      this.rows.finished.get(this.byId.get(id)!) >= number,
      'journal-first',
      id,
      'answers too early',
    );
    this.demand(stdout === `${number}\n`, 'at-most-once', id, 'counts another number of runs than of steps');
  }

  isLost(id: string): boolean {
    return this.rows.state.get(this.byId.get(id)!) === LOST;
  }

  appended({ key, data }: Stored): void {
    if (shardOf(key) === null) return;
    const { events, counter } = decode(data) as Entry<JournalEvent>;
    let row: number | undefined;
    for (const event of events) {
      if (event.type === 'voided' || event.type === 'deleted') return;
      row = this.byKey.get(key);
      if (event.type === 'created') {
        this.demand(
          row === undefined || this.rows.state.get(row) >= ENDED,
          'sound-journal',
          key,
          'is live twice',
        );
        row = this.rows.state.length;
        for (const column of Object.values(this.rows)) column.push(0);
        this.byKey.set(key, row);
        this.byId.set(event.id, row);
      }
      this.apply(key, row!, event);
    }
    if (row === undefined) return;
    this.demand(this.count('counter', row) === counter + 1, 'sound-journal', key, 'has a gap or a repeat');
    this.totals[events[0]!.type.startsWith('step') ? 'stepBytes' : 'sandboxBytes'] += data.length;
  }

  purging(key: JournalKey): void {
    const row = this.byKey.get(key);
    this.demand(row === undefined, 'sound-journal', key, 'is purged before its retention time');
  }

  chunkStored(): void {}

  created(box: Box): void {
    const row = this.byId.get(box.id);
    if (row === undefined) return this.demand(false, 'journal-first', box.id, 'starts before it is recorded');
    this.demand(this.rows.state.get(row) !== READY, 'at-most-once', box.id, 'starts twice');
    this.demand(box.machine.boxes.size <= this.sandboxesMax, 'bounds', box.machine.name, 'holds too many');
  }

  began({ id }: Box, number: number): void {
    const row = this.byId.get(id)!;
    this.demand(
      this.rows.accepted.get(row) >= number,
      'journal-first',
      id,
      'runs a step that is not recorded',
    );
    this.demand(this.count('begun', row) === number, 'at-most-once', id, 'runs a step twice');
  }

  ended({ id }: Box): void {
    this.count('ran', this.byId.get(id)!);
  }

  acknowledged({ id }: Box, number: number): void {
    const row = this.byId.get(id)!;
    const recorded = this.rows.finished.get(row) >= number || this.rows.state.get(row) >= ENDED;
    this.demand(recorded, 'journal-first', id, 'forgets a result that is not recorded');
  }

  asked(): void {}

  died(): void {}

  destroyed({ id }: Box): void {
    this.demand(this.rows.state.get(this.byId.get(id)!) >= ENDED, 'just-end', id, 'is removed while live');
  }

  misused(problem: string): void {
    this.verdict.violate('port-contract', `${problem}.`);
  }

  private apply(key: JournalKey, row: number, event: SandboxEvent): void {
    const { rows, totals } = this;
    if (event.type === 'created' || event.type === 'opened') rows.holder.set(row, this.word(event.caller));
    if (event.type === 'opened' || event.type === 'annotated') return;
    this.demand(rows.state.get(row) < ENDED, 'sound-journal', key, 'goes on after its end');
    if (event.type === 'created') {
      rows.node.set(row, this.word(event.node));
      totals.created++;
    } else if (event.type === 'ready') {
      rows.state.set(row, READY);
      totals.ready++;
    } else if (event.type === 'step-accepted') {
      const next = this.count('accepted', row);
      this.demand(
        event.number === next && event.position === next,
        'at-most-once',
        key,
        'accepts a step twice',
      );
      this.demand(
        rows.holder.get(row) === this.word(event.caller),
        'fencing',
        key,
        'obeys a replaced worker',
      );
    } else if (event.type === 'step-finished') {
      this.demand(this.count('finished', row) === event.number, 'at-most-once', key, 'finishes a step twice');
      this.demand(
        !event.error && rows.ran.get(row) >= event.number,
        'true-result',
        key,
        'records a false end',
      );
      totals.steps++;
    } else if (event.type === 'ended') {
      const lost = event.reason === 'lost';
      const just = lost ? this.deadNodes.has(this.words[rows.node.get(row)]!) : event.reason === 'stopped';
      this.demand(just, 'just-end', key, `is ${event.reason} without cause`);
      this.demand(lost === (event.error.blame === 'platform'), 'blame', key, 'ends with the wrong blame');
      rows.state.set(row, lost ? LOST : ENDED);
      totals.ended++;
      if (lost) totals.lost++;
    }
  }

  private count(column: keyof Audit['rows'], row: number): number {
    const count = this.rows[column].get(row) + 1;
    this.rows[column].set(row, count);
    return count;
  }

  private word(text: string): number {
    if (!this.wordNumbers.has(text)) this.wordNumbers.set(text, this.words.push(text) - 1);
    return this.wordNumbers.get(text)!;
  }

  private demand(holds: boolean, check: Check, subject: string, problem: string): void {
    if (!holds) this.verdict.violate(check, `${subject} ${problem}.`);
  }
}
