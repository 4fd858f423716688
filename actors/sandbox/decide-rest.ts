import type { Action } from '../protocol/actions.js';
import type { SandboxEvent } from '../protocol/events.js';
import { isBusy, type SandboxState } from './state.js';

/** Steps that start a process or fill memory. The others only free it, or cost next to nothing. */
const HUNGRY: readonly Action['kind'][] = ['exec', 'shell', 'spawn', 'terminal', 'write'];

export const askedBy = (caller: string | null | undefined): string => `${caller || 'a caller'} asked for it`;

/** Pausing what has ended does no harm, so that a signal handler need not care. */
export function decidePause(state: SandboxState, requestId: string, reason: string): SandboxEvent[] {
  if (state.phase === 'ended' || state.rest.pauseIds.includes(requestId)) return [];
  return [{ type: 'paused', reason, requestId }];
}

export function decideWake(state: SandboxState, reason: string): SandboxEvent[] {
  return state.phase === 'paused' ? [{ type: 'woken', reason }] : [];
}

/**
 * What goes before the acceptance of a new step. `shortage` is why the node is holding steps back, if it is.
 * A sandbox that is in the middle of a step is never held: that step may be waiting for this one.
 */
export function beforeStep(state: SandboxState, action: Action, shortage: string | null): SandboxEvent[] {
  const from = state.info.stepCount + 1;
  const woken = decideWake(state, `step ${from} came`);
  if (shortage === null || state.rest.hold || isBusy(state) || !HUNGRY.includes(action.kind)) return woken;
  return [...woken, { type: 'held', from, reason: shortage }];
}
