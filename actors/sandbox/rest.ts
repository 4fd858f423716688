// The part of a sandbox's state that pausing, holding and reclaiming change.
import type { DeadlineSet, Reclaimable, RestEvent } from '../protocol/events.js';

/** A late copy of a pause, or of a deadline, that is older than this many others would act again. */
const IDS_KEPT = 8;

export interface Rest {
  readonly pausedAtMs: number | null;
  readonly pauseIds: readonly string[];
  readonly deadlineIds: readonly string[];
  /** By a pause or for a snapshot, so a daemon that died may have left it either way. */
  readonly everFrozen: boolean;
  readonly hold: { readonly from: number; readonly atMs: number } | null;
  /** Time spent in pauses and holds that are over. It does not count toward the lifetime. */
  readonly stoppedMs: number;
  /** What was last taken from it, since its last step. */
  readonly reclaimed: { readonly what: Reclaimable; readonly atMs: number } | null;
}

export const UNDISTURBED: Rest = Object.freeze({
  pausedAtMs: null,
  pauseIds: [],
  deadlineIds: [],
  everFrozen: false,
  hold: null,
  stoppedMs: 0,
  reclaimed: null,
});

export function evolveRest(rest: Rest, event: RestEvent | DeadlineSet, atMs: number): Rest {
  const stoppedSince = (fromMs: number | null | undefined): number =>
    rest.stoppedMs + atMs - (fromMs ?? atMs);
  switch (event.type) {
    case 'paused': {
      const pauseIds = event.requestId ? [...rest.pauseIds, event.requestId].slice(-IDS_KEPT) : rest.pauseIds;
      const stoppedMs = stoppedSince(rest.pausedAtMs ?? rest.hold?.atMs);
      return { ...rest, pausedAtMs: atMs, pauseIds, everFrozen: true, stoppedMs };
    }
    case 'woken':
      return {
        ...rest,
        pausedAtMs: null,
        hold: rest.hold && { ...rest.hold, atMs },
        stoppedMs: stoppedSince(rest.pausedAtMs),
      };
    case 'deadline-set':
      return { ...rest, deadlineIds: [...rest.deadlineIds, event.requestId].slice(-IDS_KEPT) };
    case 'reclaimed':
      return { ...rest, reclaimed: { what: event.what, atMs } };
    case 'held':
      return { ...rest, hold: { from: event.from, atMs } };
    case 'hold-lifted':
      return { ...rest, hold: null, stoppedMs: stoppedSince(rest.hold?.atMs) };
  }
}
