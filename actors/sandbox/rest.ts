// The part of a sandbox's state that pausing, holding and reclaiming change.
import type { Reclaimable, RestEvent } from '../protocol/events.js';

/** A late copy of a pause that is older than this many others would pause again. */
const PAUSE_IDS_KEPT = 8;

export interface Rest {
  readonly pausedAtMs: number | null;
  readonly pauseIds: readonly string[];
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
  everFrozen: false,
  hold: null,
  stoppedMs: 0,
  reclaimed: null,
});

export function evolveRest(rest: Rest, event: RestEvent, atMs: number): Rest {
  const stoppedSince = (fromMs: number | null | undefined): number =>
    rest.stoppedMs + atMs - (fromMs ?? atMs);
  switch (event.type) {
    case 'paused': {
      const pauseIds = event.requestId
        ? [...rest.pauseIds, event.requestId].slice(-PAUSE_IDS_KEPT)
        : rest.pauseIds;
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
    case 'reclaimed':
      return { ...rest, reclaimed: { what: event.what, atMs } };
    case 'held':
      return { ...rest, hold: { from: event.from, atMs } };
    case 'hold-lifted':
      return { ...rest, hold: null, stoppedMs: stoppedSince(rest.hold?.atMs) };
  }
}
