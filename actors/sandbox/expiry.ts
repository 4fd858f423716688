import { idledOut, outlived, type Ending } from './endings.js';
import { isBusy, type SandboxState } from './state.js';

/** A stretch of wall time in which the node could not serve. */
export type Outage = readonly [fromMs: number, toMs: number];

function servedMs(fromMs: number, toMs: number, outages: readonly Outage[]): number {
  let served = toMs - fromMs;
  for (const [start, end] of outages) served -= Math.max(0, Math.min(end, toMs) - Math.max(start, fromMs));
  return served;
}

/**
 * The ending that is due at `nowMs`, if any. Our own outages count toward neither limit.
 * `touchedAtMs` is when a caller last asked about the sandbox without adding to its journal.
 */
export function dueEnding(
  state: SandboxState,
  nowMs: number,
  touchedAtMs: number,
  outages: readonly Outage[],
): Ending | null {
  if (state.phase !== 'running') return null;
  if (servedMs(state.info.createdAtMs, nowMs, outages) >= state.spec.lifetimeMs) return outlived;
  const idleMs = servedMs(Math.max(state.activeAtMs, touchedAtMs), nowMs, outages);
  return idleMs >= state.spec.idleTimeoutMs && !isBusy(state) ? idledOut : null;
}
