// When calls may begin, and which warm cells go. Pure, like the rest of the supervisor's policy.
import type { NodeReport } from '../protocol/info.js';
import { isUnderPressure } from '../supervisor/reclaim-policy.js';

/** Calls sleep and loop too, and a wait for a core is not charged to them. */
const CALLS_PER_CORE = 4;
/** With their idle cells, they stay within the launcher's table of children. */
const CALLS_MAX = 1000;
/** Idle cells for each seat, so that a few images and languages can take turns without a cold start. */
const IDLE_PER_SEAT = 2;

export function defaultCallsMax(cpus: number): number {
  return Math.min(Math.max(4, Math.ceil(CALLS_PER_CORE * cpus)), CALLS_MAX);
}

/** How many more calls the node's memory and its limits on overcommit allow, of which each may grow by `growthMb`. */
export function roomForCalls(report: NodeReport): number {
  const isFull =
    report.memoryAskedMb >= (report.memoryAskedMaxMb ?? Infinity) ||
    report.cpusAsked >= (report.cpusAskedMax ?? Infinity);
  // The sandboxes that fill the node may all be waiting for their grades, so one call always runs.
  if (isFull && report.calls?.running) return 0;
  const spareMb = report.memoryAvailableMb - report.memoryHeadroomMb;
  return spareMb < 0 ? 0 : 1 + Math.floor(spareMb / Math.max(1, report.growthMb));
}

/** How many of the idle cells to close, from the longest idle on. `idleForMs` is in that order. */
export function surplusOf(
  idleForMs: readonly number[],
  report: Pick<NodeReport, 'state' | 'memoryAvailableMb' | 'memoryHeadroomMb'>,
  { callsMax, cellIdleMs }: { readonly callsMax: number; readonly cellIdleMs: number },
): number {
  if (report.state === 'draining' || isUnderPressure(report)) return idleForMs.length;
  const stale = idleForMs.filter((ms) => ms >= cellIdleMs).length;
  return Math.max(stale, idleForMs.length - IDLE_PER_SEAT * callsMax);
}

/** Calls that run or wait for each seat, or null if the node takes none. */
export function callBurdenOf(report: NodeReport): number | null {
  const { calls } = report;
  if (!calls || report.state === 'draining') return null;
  const burden = (calls.running + calls.waiting) / calls.runningMax;
  // A node that is short of memory is the last choice, but better than none.
  return report.memoryAvailableMb < report.memoryHeadroomMb ? burden + 1000 : burden;
}
