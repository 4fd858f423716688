// From a history to the moves that run it again, or to the reason why none can. No I/O.
import { isBackground, type Action } from '../../actors/protocol/actions.js';
import { failure, type RollboxError } from '../../actors/protocol/errors.js';
import type { StepAccepted } from '../../actors/protocol/events.js';
import type { StepEnd } from '../../actors/protocol/results.js';
import type { TimedEvent, Trajectory } from '../../actors/protocol/rollouts.js';

/** The caller may have been waiting for a process, as for a server to listen. Waiting is no step. */
const GAP_BESIDE_PROCESSES_MS = 10_000;
/** Tools that go by a file's time, in whole seconds, must see two steps apart that were. */
const GAP_OTHERWISE_MS = 1000;
/** An "&" that is no part of "&&", "|&" or a redirection. A wrong guess only costs time. */
const LEAVES_A_JOB = /(?<![&|<>])&(?![&>])/;

/** A process that ended once may run for ever the second time. */
const PATIENCE_MS = 30_000;
const PATIENCE_FACTOR = 4;

const REPEATED = new Set(
  'exec shell spawn signal input kill-all set-network write read list remove remember'.split(' '),
);
/** These change nothing in the sandbox, and would make images and children outside it. */
const LEFT_OUT = new Set(['snapshot', 'fork', 'screenshot']);
const HARMLESS = new Set([...LEFT_OUT, 'read', 'list']);

export interface RecordedStep extends StepAccepted {
  readonly atMs: number;
  /** Null if it is running, or was when its sandbox ended. */
  readonly end: (StepEnd & { readonly atMs: number }) | null;
}

export type Move =
  /** `gapMs` is the time to let pass first. With `leftOut`, only a note takes the step's place. */
  | { readonly type: 'start'; readonly step: RecordedStep; readonly gapMs: number; readonly leftOut: boolean }
  /** `patienceMs` is null for a step that is sure to end. */
  | { readonly type: 'await'; readonly step: RecordedStep; readonly patienceMs: number | null };

export interface Extent {
  /** The last step to run. */
  readonly at: number;
  /** Also wait for what ended after it. */
  readonly toTheEnd: boolean;
  readonly gapMaxMs?: number | null;
}

export function cannotRepeat(name: string, reason: string, details: Record<string, unknown>): RollboxError {
  return failure('unsupported', `${JSON.stringify(name)} cannot be run again: ${reason}`, { details });
}

function recordedSteps(events: readonly TimedEvent[]): Map<number, RecordedStep> {
  const steps = new Map<number, RecordedStep>();
  for (const event of events) {
    if (event.type === 'step-accepted') steps.set(event.number, { ...event, end: null });
    if (event.type === 'step-finished') steps.set(event.number, { ...steps.get(event.number)!, end: event });
  }
  return steps;
}

const isAbout = (event: TimedEvent, type: 'step-accepted' | 'step-finished', number: number): boolean =>
  event.type === type && event.number === number;

/** The events up to the moment "after step `at`". A background process has begun by then, and need not have ended. */
export function eventsUpTo({ events }: Trajectory, { at, toTheEnd }: Extent): readonly TimedEvent[] {
  if (toTheEnd) return events;
  const accepted = events.findIndex((event) => isAbout(event, 'step-accepted', Math.max(1, at)));
  if (at === 0) return accepted < 0 ? events : events.slice(0, accepted);
  const finished = events.findIndex((event) => isAbout(event, 'step-finished', at));
  const next = events.findIndex((event) => isAbout(event, 'step-accepted', at + 1));
  const { action } = events[accepted] as StepAccepted;
  const staysOpen = finished < 0 || (isBackground(action) && next >= 0 && next < finished);
  return events.slice(0, (staysOpen ? accepted : finished) + 1);
}

/** The platform's errors, and the caller's, say nothing of what the step did. */
export const isUnknown = (end: StepEnd | null): boolean =>
  end === null || (end.error != null && end.error.blame !== 'workload');

function refuse({ sandbox }: Trajectory, step: RecordedStep, reason: string, why: string): never {
  const advice = step.number > 1 ? ` The steps up to ${step.number - 1} can be.` : '';
  throw cannotRepeat(sandbox.name, `step ${step.number} ${why}.${advice}`, { reason, step: step.number });
}

function requireRepeatable(trajectory: Trajectory, step: RecordedStep): void {
  const { kind } = step.action;
  if (kind === 'terminal')
    refuse(trajectory, step, 'terminal', 'opened a terminal, and keys are not recorded');
  if (REPEATED.has(kind) || LEFT_OUT.has(kind)) return;
  refuse(trajectory, step, 'step-kind', `is a ${JSON.stringify(kind)} step, which cannot be repeated`);
}

function requireKnown(trajectory: Trajectory, step: RecordedStep): void {
  if (!isUnknown(step.end) || HARMLESS.has(step.action.kind)) return;
  const { error, status } = trajectory.sandbox;
  const cutShort = error ? `was cut short when the sandbox ended as ${status}` : 'is still running';
  const how = step.end?.error ? `ended with ${step.end.error.code}` : cutShort;
  refuse(trajectory, step, 'outcome-unknown', `${how}, so what it did is not known`);
}

function awaiting(step: RecordedStep): Move {
  const mayNeverEnd = step.action.kind === 'spawn' || step.action.kind === 'input';
  const { result, atMs } = step.end ?? { atMs: step.atMs };
  const tookMs = result?.kind === 'command' ? result.durationMs : atMs - step.atMs;
  return { type: 'await', step, patienceMs: mayNeverEnd ? PATIENCE_MS + PATIENCE_FACTOR * tookMs : null };
}

const leavesJob = (action: Action): boolean =>
  'command' in action && LEAVES_A_JOB.test(String(action.command));

/** Each step starts after all that had ended before it, and beside all that had not. Throws `unsupported`. */
export function planOf(trajectory: Trajectory, extent: Extent): Move[] {
  const steps = recordedSteps(trajectory.events);
  const moves: Move[] = [];
  const open = new Set<RecordedStep>();
  const finish = (step: RecordedStep): void => {
    requireKnown(trajectory, step);
    if (open.delete(step)) moves.push(awaiting(step));
  };
  let jobsLeft = false;
  let lastAtMs: number | null = null;
  for (const event of eventsUpTo(trajectory, extent)) {
    if (event.type !== 'step-accepted' && event.type !== 'step-finished') continue;
    if (event.number > extent.at) continue;
    const step = steps.get(event.number)!;
    const { action } = step;
    const sinceMs = Math.max(0, event.atMs - (lastAtMs ?? event.atMs));
    const leftOut = LEFT_OUT.has(action.kind);
    // The pause before a remembered value is part of the one before the next step that acts.
    if (action.kind !== 'remember') lastAtMs = event.atMs;
    if (event.type === 'step-finished') {
      finish(step);
      continue;
    }
    requireRepeatable(trajectory, step);
    const gapMaxMs =
      extent.gapMaxMs ?? (jobsLeft || open.size > 0 ? GAP_BESIDE_PROCESSES_MS : GAP_OTHERWISE_MS);
    // It would queue behind them anyway, and so a caller can look at the sandbox just before it.
    if (step.number === extent.at && action.kind === 'shell')
      for (const earlier of open) if (earlier.action.kind === 'shell') finish(earlier);
    moves.push({
      type: 'start',
      step,
      gapMs: action.kind === 'remember' ? 0 : Math.min(sinceMs, gapMaxMs),
      leftOut,
    });
    if (!leftOut && action.kind !== 'remember') open.add(step);
    jobsLeft = action.kind !== 'kill-all' && (jobsLeft || leavesJob(action));
  }
  for (const step of open) {
    if (!isBackground(step.action) && (extent.toTheEnd || step.number === extent.at)) finish(step);
  }
  return moves;
}
