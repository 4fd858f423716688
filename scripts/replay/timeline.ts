// One attempt's events, folded into the rows that the terminal and the page draw. It uses nothing of Node's.
// Every text in a row may come from a sandbox or another user: whoever draws it must treat it as hostile.
import type { Action } from '../../actors/protocol/actions.js';
import type { CallRecord } from '../../actors/protocol/calls.js';
import { errorData, failure, type ErrorData } from '../../actors/protocol/errors.js';
import type { Created, Ended, StepAccepted } from '../../actors/protocol/events.js';
import type { SandboxInfo } from '../../actors/protocol/info.js';
import type { StepEnd, StepResult } from '../../actors/protocol/results.js';
import type {
  StepOutcome,
  TimedEvent,
  Trajectory,
  TrajectoryOptions,
} from '../../actors/protocol/rollouts.js';
import { stepOutcome } from '../../actors/sandbox/judgement.js';
import { callNote } from './timeline-calls.js';
import { noteOf, outageNote, type NoteRow } from './timeline-notes.js';
import { titleOf } from './timeline-words.js';

export type { NoteRow };

export interface StepRow {
  readonly type: 'step';
  readonly number: number;
  /** The caller's id for it: its key, or else its position. */
  readonly id: string | number;
  readonly caller: string;
  /** As recorded. A newer release may record kinds that this type does not name. */
  readonly action: Action;
  /** Its command, path or key, whole. */
  readonly title: string;
  readonly atMs: number;
  /** These are null while it runs. */
  readonly endedAtMs: number | null;
  readonly outcome: StepOutcome | null;
  readonly result: StepResult | null;
  readonly error: ErrorData | null;
  /** It was still open when the sandbox ended, and `error` is that ending's. */
  readonly cutShort: boolean;
}

export type Row = StepRow | NoteRow;

function errorOfOpenSteps({ reason, error }: Ended): ErrorData {
  if (reason !== 'lost') return error;
  return errorData('outcome-unknown', 'The sandbox was lost during this step. It may or may not have run.');
}

export class Timeline {
  sandbox: SandboxInfo;
  /** Pass it as `after` to get what to `add` next. */
  cursor = 0;
  created: Created | null = null;
  /** In the order in which they began. Rows are only appended; a step's is replaced when it ends, never changed. */
  readonly rows: Row[] = [];
  /** Step N is at N - 1. */
  readonly steps: StepRow[] = [];
  /** By key. Each has a note among the rows. Only a trajectory that was read with `callsExcept` brings any. */
  readonly calls = new Map<string, CallRecord>();
  /** Every value that the annotation `error` has had. */
  readonly notedErrors: ErrorData[] = [];
  /** From the number of each running step to its place in `rows`. */
  readonly #open = new Map<number, number>();
  readonly #outageEnds = new Set<number>();

  constructor(trajectory: Trajectory) {
    this.sandbox = trajectory.sandbox;
    this.add(trajectory);
  }

  /** The options that read what to `add` next. */
  get unread(): TrajectoryOptions {
    return { after: this.cursor, callsExcept: [...this.calls.keys()] };
  }

  get running(): StepRow[] {
    return [...this.#open.values()].map((index) => this.rows[index] as StepRow);
  }

  /**
   * Takes what is new of the same attempt, at a cost that does not grow with the rows before.
   * Gives the places in `rows` that were added or replaced, in that order.
   */
  add({ sandbox, events, cursor, outages = [], calls = [] }: Trajectory): number[] {
    if (sandbox.id !== this.sandbox.id) {
      throw failure(
        'not-found',
        `"${sandbox.name}" is now another sandbox than the one that was being read.`,
      );
    }
    this.sandbox = sandbox;
    this.cursor = cursor;
    const changed: number[] = [];
    const due = [
      ...outages.filter(([, toMs]) => !this.#outageEnds.has(toMs)).map((of) => outageNote(sandbox, of)),
      ...calls.filter(({ key }) => !this.calls.has(key)).map(callNote),
    ].sort((a, b) => a.atMs - b.atMs);
    for (const [, toMs] of outages) this.#outageEnds.add(toMs);
    for (const call of calls) this.calls.set(call.key, call);
    const noteUpTo = (atMs: number): void => {
      while (due[0] && due[0].atMs <= atMs) changed.push(this.rows.push(due.shift()!) - 1);
    };
    for (const event of events) {
      noteUpTo(event.atMs);
      this.#fold(event, changed);
    }
    noteUpTo(Infinity);
    return changed;
  }

  #fold(event: TimedEvent, changed: number[]): void {
    if (event.type === 'created') this.created = event;
    if (event.type === 'annotated' && event.values.error)
      this.notedErrors.push(event.values.error as ErrorData);
    if (event.type === 'step-accepted') changed.push(this.#accept(event));
    if (event.type === 'step-finished') changed.push(...this.#finish(event.number, event, event.atMs, false));
    if (event.type === 'ended') {
      const end = { error: errorOfOpenSteps(event) };
      for (const number of [...this.#open.keys()])
        changed.push(...this.#finish(number, end, event.atMs, true));
    }
    const note = noteOf(event, this.sandbox);
    if (note) changed.push(this.rows.push(note) - 1);
  }

  #accept(event: StepAccepted & TimedEvent): number {
    const { number, key, position, caller, action, atMs } = event;
    const step: StepRow = {
      type: 'step',
      number,
      id: key ?? position ?? number,
      caller,
      action,
      title: titleOf(action, key),
      atMs,
      endedAtMs: null,
      outcome: null,
      result: null,
      error: null,
      cutShort: false,
    };
    this.steps[number - 1] = step;
    this.#open.set(number, this.rows.length);
    return this.rows.push(step) - 1;
  }

  #finish(number: number, end: StepEnd, endedAtMs: number, cutShort: boolean): number[] {
    const index = this.#open.get(number);
    if (index === undefined) return [];
    this.#open.delete(number);
    this.rows[index] = this.steps[number - 1] = {
      ...(this.rows[index] as StepRow),
      endedAtMs,
      outcome: stepOutcome(end),
      result: end.result ?? null,
      error: end.error ?? null,
      cutShort,
    };
    return [index];
  }
}
