import { freshAccount, requireReach } from '../projects/reach.js';
import { inputOf } from '../protocol/actions.js';
import { failure, hasCode, type RollboxError } from '../protocol/errors.js';
import type { StepAccepted } from '../protocol/events.js';
import type { Request, StepProgress } from '../protocol/operations.js';
import type { StepEnd } from '../protocol/results.js';
import { projectOf } from '../protocol/subjects.js';
import { beforeStep, decideWake } from '../sandbox/decide-rest.js';
import { addressed, decideStep, requireSame } from '../sandbox/decide-step.js';
import { cutShort } from '../sandbox/endings.js';
import { openStep, type SandboxState } from '../sandbox/state.js';
import { commitTo, keepAlive, moved, type Target } from './directory.js';
import { DEFAULT_WAIT_MS, type Handler, type Parts } from './parts.js';

interface AttemptName {
  readonly name: string;
  readonly id: string;
}

export function requireStep(state: SandboxState, number: number): void {
  if (number < 1 || number > state.info.stepCount) {
    throw failure('not-found', `${JSON.stringify(state.info.name)} has no step ${number}.`);
  }
}

/** How step `number` ended, or null if it is still open after `waitMs`. */
export async function endOf(
  target: Target,
  attempt: AttemptName,
  number: number,
  waitMs: number,
): Promise<StepEnd | null> {
  const { copy, actor } = target;
  let heard: StepEnd | undefined;
  await actor?.until(waitMs, (events) => {
    for (const event of events) if (event.type === 'step-finished' && event.number === number) heard = event;
    return !actor.live || !openStep(actor.live, number);
  });
  const state = addressed(copy.state, { name: attempt.name, id: attempt.id });
  if (openStep(state, number)) {
    if (!actor?.live) throw moved(state.info.node);
    return null;
  }
  const sequence = copy.steps.finishedAt(number);
  if (sequence === 0) return { error: cutShort(state, number) };
  const { result, error } = heard ?? (await copy.eventAt(sequence, 'step-finished'));
  return error ? { error } : { result };
}

/** Wakes a paused sandbox for a caller that needs step `number` to go on. */
export function wakeFor({ actor }: Target, number: number): Promise<void> | undefined {
  if (actor?.live?.phase !== 'paused') return undefined;
  return actor.commit((state) =>
    openStep(state, number) ? decideWake(state, `a caller needed step ${number}`) : [],
  );
}

function progress(number: number, replayed: boolean, end: StepEnd | null): StepProgress {
  return end ? { status: 'done', number, replayed, ...end } : { status: 'running', number, replayed };
}

function takenByCopy(name: string, { key, position, caller }: StepAccepted): RollboxError {
  return failure(
    'superseded',
    `Another copy of this handle (${caller}) has taken step ${JSON.stringify(key ?? position)} of ${JSON.stringify(name)}. Go on with that copy, or give the steps keys.`,
  );
}

/** Stores the step, unless the journal has its id already. Gives whether it had. */
async function accept(
  { context, reclaimer, supervisor }: Parts,
  target: Target,
  request: Request<'step'>,
): Promise<boolean> {
  const allow = request.action.kind === 'set-network' ? request.action.allow : [];
  const account =
    allow.length > 0 ? await freshAccount(supervisor.projects, projectOf(target.copy.key)) : null;
  const { copy, actor } = target;
  let known = false;
  try {
    await commitTo(target, (now) => {
      const state = addressed(now, request);
      known = copy.steps.numberOf(request) !== null;
      if (known) return [];
      const events = decideStep(state, request, context.settings.journalBytesMax);
      if (events.length === 0) return events;
      requireReach(account, allow);
      context.gauge.requireRoomFor('steps');
      const input = request.value ?? inputOf(request.action);
      if (input && !(input instanceof Uint8Array)) actor?.uploads.require(input);
      const before = beforeStep(state, request.action, events.length > 1 ? null : reclaimer.shortage(state));
      if (before.at(-1)?.type === 'held') context.reached('step-held');
      return [...before, ...events];
    });
  } catch (error) {
    if (hasCode(error, 'superseded')) context.reached('worker-fenced');
    throw error;
  }
  return known;
}

/** Throws unless the request repeats step `number`. Gives whether another worker than its first asks. */
async function recognise(
  { context }: Parts,
  target: Target,
  state: SandboxState,
  request: Request<'step'>,
  number: number,
): Promise<boolean> {
  const { copy } = target;
  const stillOpen = openStep(state, number);
  const recorded = stillOpen ?? (await copy.eventAt(copy.steps.acceptedAt(number), 'step-accepted'));
  const sameCaller = recorded.caller === (request.caller ?? '');
  const replayed =
    request.token == null ? !sameCaller : request.token !== state.token || number <= state.stepsBeforeToken;
  if (request.exclusive && !replayed && !sameCaller) throw takenByCopy(request.name, recorded);
  try {
    requireSame(recorded, request);
  } catch (error) {
    context.reached('step-diverged');
    throw error;
  }
  context.reached(stillOpen ? 'step-joined' : 'step-replayed');
  return replayed;
}

/** It only stores and waits. The sandbox's actor runs the step, once it has folded the acceptance. */
export const step: Handler<'step'> = async (parts, project, request) => {
  const target = await parts.directory.locateAttempt(project, request);
  const known = await accept(parts, target, request);
  const state = addressed(target.copy.state, { name: request.name, id: request.id });
  const number = target.copy.steps.numberOf(request);
  if (number === null) return { status: 'absent' };
  const remembers = request.action.kind === 'remember';
  if (!known && remembers && request.value != null)
    return progress(number, false, { result: { kind: 'data', data: request.value } });
  const replayed = (known || remembers) && (await recognise(parts, target, state, request, number));
  // Only a new worker's joining wakes. The worker that paused the sandbox may itself still be waiting for this step.
  if (replayed) await wakeFor(target, number);
  return progress(number, replayed, await endOf(target, request, number, request.waitMs ?? DEFAULT_WAIT_MS));
};

export const wait: Handler<'wait'> = async ({ directory }, project, request, holder) => {
  const target = await directory.locateAttempt(project, request, holder);
  const state = addressed(target.copy.state, request);
  requireStep(state, request.step);
  if (openStep(state, request.step)) keepAlive(target, holder, request.waitMs ?? DEFAULT_WAIT_MS);
  if (request.wake) await wakeFor(target, request.step);
  const end = await endOf(target, request, request.step, request.waitMs ?? DEFAULT_WAIT_MS);
  return progress(request.step, request.step <= state.stepsBeforeToken, end);
};
