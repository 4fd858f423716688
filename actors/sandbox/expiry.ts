import type { SandboxEvent } from '../protocol/events.js';
import { atDeadline } from './deadline.js';
import { idledOut, leftPaused, outlived } from './endings.js';
import { isBusy, type SandboxState } from './state.js';

/** A stretch of wall time in which the node could not serve. */
export type Outage = readonly [fromMs: number, toMs: number];

function servedMs(fromMs: number, toMs: number, outages: readonly Outage[]): number {
  let served = toMs - fromMs;
  for (const [start, end] of outages) served -= Math.max(0, Math.min(end, toMs) - Math.max(start, fromMs));
  return served;
}

/**
 * The ending or the pause that is due at `nowMs`, if any. Our own outages count toward no limit.
 * `touchedAtMs` is when a caller last asked about the sandbox without adding to its journal.
 */
export function dueEvent(
  state: SandboxState,
  nowMs: number,
  touchedAtMs: number,
  outages: readonly Outage[],
): SandboxEvent | null {
  const { spec, rest } = state;
  if (state.phase === 'paused') {
    return servedMs(rest.pausedAtMs ?? nowMs, nowMs, outages) >= spec.pausedTimeoutMs
      ? leftPaused(state)
      : null;
  }
  if (state.phase !== 'running' || rest.hold) return null;
  if (servedMs(state.info.createdAtMs, nowMs, outages) - rest.stoppedMs >= spec.lifetimeMs)
    return outlived(state);
  const { deadline } = state.info;
  if (deadline && servedMs(deadline.atMs - deadline.inMs, nowMs, outages) >= deadline.inMs)
    return atDeadline(state, deadline);
  if (isBusy(state)) return null;
  const idleMs = servedMs(Math.max(state.activeAtMs, touchedAtMs), nowMs, outages);
  if (idleMs >= spec.idleTimeoutMs) return idledOut(state);
  if (idleMs < (spec.pauseAfterMs ?? Infinity)) return null;
  return {
    type: 'paused',
    reason: `it was idle for its pauseAfterMs of ${spec.pauseAfterMs}`,
    requestId: null,
  };
}
