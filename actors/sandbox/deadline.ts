// A sandbox's deadline: a limit on its time that, unlike its lifetime, callers can move.
import { errorData } from '../protocol/errors.js';
import type { SandboxEvent } from '../protocol/events.js';
import type { Deadline } from '../protocol/info.js';
import type { Request } from '../protocol/operations.js';
import { requireRunning } from './decide-step.js';
import { outlived } from './endings.js';
import type { SandboxState } from './state.js';

/** Throws the refusal. */
export function decideDeadline(
  state: SandboxState,
  request: Request<'deadline'>,
  nowMs: number,
): SandboxEvent[] {
  if (state.rest.deadlineIds.includes(request.requestId)) return [];
  requireRunning(state);
  const { deadline } = state.info;
  const { inMs = null, requestId } = request;
  if (request.onlyLater && inMs !== null && nowMs + inMs <= (deadline?.atMs ?? Infinity)) return [];
  const action = request.action ?? deadline?.action ?? state.options.onDeadline ?? 'stop';
  return [{ type: 'deadline-set', inMs, action, caller: request.caller ?? '', requestId }];
}

export function atDeadline(state: SandboxState, { inMs, action }: Deadline): SandboxEvent {
  const what = `reached its deadline of ${inMs} ms`;
  if (action === 'pause') return { type: 'paused', reason: `it ${what}`, requestId: null };
  const message = `Sandbox ${JSON.stringify(state.info.name)} ${what}. Give it more time before that runs out.`;
  const { blame } = outlived(state).error;
  return { type: 'ended', reason: 'expired', error: errorData('expired', message, { blame }) };
}
