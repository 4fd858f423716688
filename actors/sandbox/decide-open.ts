import { check } from '../protocol/check.js';
import { errorFrom, failure, type ErrorData } from '../protocol/errors.js';
import type { SandboxEvent } from '../protocol/events.js';
import { labels } from '../protocol/fields.js';
import { LIMITS } from '../protocol/limits.js';
import type { Request } from '../protocol/operations.js';
import type { SandboxOptions } from '../protocol/options.js';
import { differences, diverged, type Difference } from './difference.js';
import { notFound, restarted, superseded } from './endings.js';
import type { SandboxState } from './state.js';

export interface OpenDecision {
  readonly events: SandboxEvent[];
  /** Once the events are stored, a new attempt is to be placed. */
  readonly create: boolean;
  /** Set if nothing is done yet: the caller must ask again with this. */
  readonly seen?: string;
}

function create(state: SandboxState | null): OpenDecision {
  if (state && state.info.attempt >= LIMITS.attempts) {
    throw failure(
      'quota',
      `${JSON.stringify(state.info.name)} has had ${LIMITS.attempts} attempts. Delete it, or use another name.`,
    );
  }
  return { events: state && state.phase !== 'ended' ? [restarted(state)] : [], create: true };
}

function decideUnconditionally(state: SandboxState | null, request: Request<'open'>): OpenDecision {
  if (!state && request.id != null) throw notFound(request.name);
  if (!state) return create(null);
  if (state.replacedTokens.includes(request.token)) throw superseded(state);
  if (request.id != null && request.id !== state.info.id) throw superseded(state);
  const { name, status } = state.info;
  const repeated = request.token === state.token;
  if (request.id != null) return { events: repeated ? [] : takeOver(state, request), create: false };

  // An attempt that failed, or that the platform ended, before it was ready has no step to lose.
  const neverBegan = state.phase === 'ended' && state.incarnation === 0;
  if (neverBegan && (status === 'failed' || state.info.error?.blame === 'platform')) {
    if (repeated && status === 'failed') throw errorFrom(state.info.error as ErrorData);
    return create(state);
  }
  if (repeated) return { events: [], create: false };
  if (request.ifExists === 'restart' || status === 'restarted') return create(state);
  if (request.ifExists === 'fail') {
    throw failure(
      'already-exists',
      `Sandbox ${JSON.stringify(name)} exists. Use another name, or ifExists: 'resume' or 'restart'.`,
    );
  }

  const { origin, stepCount } = state.info;
  if (origin && !request.origin && stepCount <= origin.step) {
    throw failure(
      'invalid',
      `${JSON.stringify(name)} is a branch that has not been made whole. Call branch() for it again.`,
    );
  }

  const changed = request.origin
    ? differences({ origin }, { origin: request.origin })
    : changedOptions(state, request.options ?? {});
  if (changed.length > 0) {
    const advice = "Give the same options, or pass ifExists: 'restart' to begin again.";
    throw diverged(`the set-up of ${JSON.stringify(name)}`, changed, advice);
  }
  return { events: takeOver(state, request), create: false };
}

/** Nobody gave a child's or a branch's options, so only those that are given now must fit. */
function changedOptions(state: SandboxState, options: SandboxOptions): Difference[] {
  const given = ([name]: [string, unknown]): boolean => options[name as keyof SandboxOptions] != null;
  const recorded =
    state.info.parent || state.info.origin
      ? Object.fromEntries(Object.entries(state.options).filter(given))
      : state.options;
  return differences(recorded, options);
}

function takeOver(state: SandboxState, request: Request<'open'>): SandboxEvent[] {
  const { name } = state.info;
  // What has ended can only be read, so its readers need not fence each other.
  if (state.phase === 'ended') return [];
  if (state.replacedTokens.length >= LIMITS.workers) {
    throw failure(
      'quota',
      `${JSON.stringify(name)} has had ${LIMITS.workers} workers. Use attach() to look in.`,
    );
  }
  check(labels, { ...state.info.labels, ...request.labels }, 'labels, with those that the sandbox has');
  const opened: SandboxEvent = {
    type: 'opened',
    token: request.token,
    caller: request.caller ?? '',
    labels: request.labels ?? {},
    secretNames: Object.keys(request.secrets ?? {}),
  };
  return [opened];
}

/** Throws the refusal. */
export function decideOpen(state: SandboxState | null, request: Request<'open'>): OpenDecision {
  const decision = decideUnconditionally(state, request);
  if (!state || request.seen == null || request.token === state.token) return decision;
  const seen = `${state.info.id} ${state.replacedTokens.length}`;
  const takesOver = decision.create || decision.events.length > 0;
  return takesOver && request.seen !== seen ? { events: [], create: false, seen } : decision;
}
