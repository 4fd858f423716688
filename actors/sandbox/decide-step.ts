import { isBackground, isScreen, type Action } from '../protocol/actions.js';
import { check } from '../protocol/check.js';
import { errorData, errorFrom, failure } from '../protocol/errors.js';
import type { SandboxEvent, StepAccepted } from '../protocol/events.js';
import { labels, payloadSize } from '../protocol/fields.js';
import { LIMITS } from '../protocol/limits.js';
import type { Request } from '../protocol/operations.js';
import type { StepEnd } from '../protocol/results.js';
import { differences, diverged } from './difference.js';
import { notFound, superseded } from './endings.js';
import { requireForkable } from './fork.js';
import { requireNetworkCard } from './network.js';
import { openStep, type SandboxState } from './state.js';

interface Addressed {
  readonly name: string;
  readonly id?: string | null;
  readonly token?: string | null;
}

/** Returns the state if the request is for its attempt and its sender is not fenced off. */
export function addressed(state: SandboxState | null, request: Addressed): SandboxState {
  if (!state) throw notFound(request.name);
  if (request.id != null && request.id !== state.info.id) throw superseded(state);
  const { token } = request;
  if (token == null || token === state.token) return state;
  if (state.phase !== 'ended' || state.replacedTokens.includes(token)) throw superseded(state);
  return state;
}

/** Throws unless the sandbox can take something new. */
export function requireRunning(state: SandboxState): void {
  if (state.info.error) throw errorFrom(state.info.error);
  if (state.phase === 'creating') {
    throw failure('unavailable', 'The sandbox is still starting.', { details: { retryAfterMs: 50 } });
  }
}

export function requireBudget(state: SandboxState, moreBytes: number, bytesMax: number): void {
  if (state.storedBytes + moreBytes <= bytesMax) return;
  // Output is what fills a journal, and a flood of it must not get a rollout masked.
  throw failure(
    'quota',
    `${JSON.stringify(state.info.name)} has used its ${bytesMax} bytes of journal. Lower outputBytesMax, or move fewer files.`,
    { blame: 'workload' },
  );
}

const backgroundCount = (state: SandboxState): number =>
  state.open.filter((step) => isBackground(step.action)).length;

function requireRoom(state: SandboxState, action: Action): void {
  if (state.info.stepCount >= LIMITS.steps) {
    throw failure('quota', `A sandbox takes at most ${LIMITS.steps} steps. Go on in another one.`);
  }
  if (!isBackground(action) && state.open.length - backgroundCount(state) >= LIMITS.openSteps) {
    throw failure('overloaded', `${LIMITS.openSteps} steps are under way in this sandbox. Wait for some.`);
  }
}

/** The events for a step whose id is not recorded: none for a `remember` that only looks. Throws the refusal. */
export function decideStep(state: SandboxState, request: Request<'step'>, bytesMax: number): SandboxEvent[] {
  const { action, position, value } = request;
  // First, so that a replay meets the refusal that the first run met, though the sandbox has been stopped since.
  if (isScreen(action) && state.spec.backend !== 'vm') {
    throw failure(
      'unsupported',
      `The ${state.spec.backend} backend has no screen, keyboard, mouse or serial port. Use backend: 'vm'.`,
    );
  }
  if (action.kind === 'set-network') requireNetworkCard(state.spec);
  requireBudget(state, 0, bytesMax);
  requireRunning(state);
  if (position != null && position !== state.positions + 1) {
    throw failure(
      'invalid',
      `Position ${position} leaves a gap: the next is ${state.positions + 1}. Send unkeyed steps in order.`,
    );
  }
  if ('step' in action && (action.step < 1 || action.step > state.info.stepCount)) {
    throw failure('not-found', `There is no step ${action.step}. Give the number of a spawn step.`);
  }
  requireRoom(state, action);

  const number = state.info.stepCount + 1;
  if (action.kind === 'fork') {
    requireForkable(state, number, action);
    check(labels, { ...state.info.labels, ...action.labels }, "labels, with the parent's");
  }
  const accepted: StepAccepted = {
    type: 'step-accepted',
    number,
    position: position ?? null,
    key: request.key ?? null,
    caller: request.caller ?? '',
    action,
  };
  if (isBackground(action) && backgroundCount(state) >= LIMITS.backgroundSteps) {
    // Recorded, not refused: it depends on timing, and a replay must meet it at the same position.
    const message = `A sandbox has at most ${LIMITS.backgroundSteps} background processes. Kill some.`;
    return [
      accepted,
      { type: 'step-finished', number, error: errorData('quota', message, { blame: 'workload' }) },
    ];
  }
  if (action.kind !== 'remember') return [accepted];
  if (value == null) return [];
  if (payloadSize(value) > LIMITS.rememberedBytes) {
    throw failure(
      'invalid',
      `A remembered value is at most ${LIMITS.rememberedBytes} bytes. Keep less of it.`,
    );
  }
  return [accepted, { type: 'step-finished', number, result: { kind: 'data', data: value } }];
}

/** Throws `diverged` unless a known id came with the action that was recorded for it. */
export function requireSame(recorded: StepAccepted, request: Request<'step'>): void {
  const changed = differences(recorded.action, request.action);
  if (changed.length === 0) return;
  const step = recorded.key ?? recorded.position;
  const advice =
    recorded.action.kind === 'remember' && request.action.kind === 'remember'
      ? "The recorded value came from other inputs. Pass ifExists: 'restart' to sample again."
      : "Wrap model calls in remember(), or pass ifExists: 'restart' to begin again.";
  throw diverged(`step ${JSON.stringify(step)} of ${JSON.stringify(request.name)}`, changed, advice, step);
}

/** Records a step's end, unless the sandbox ended first. */
export function decideFinish(
  state: SandboxState | null,
  id: string,
  number: number,
  end: StepEnd,
): SandboxEvent[] {
  return state?.info.id === id && openStep(state, number) ? [{ type: 'step-finished', number, ...end }] : [];
}
