// The real clock and real randomness, behind the ports that the simulator fills with its own.
import { randomBytes } from 'node:crypto';
import type { Clock, Random } from '../actors/ports/world.js';

/** Node fires a longer timer at once. */
const TIMER_MS_MAX = 2 ** 31 - 1;

export const systemClock: Clock = {
  nowMs: () => Date.now(),
  monotonicMs: () => performance.now(),
  after(delayMs, callback) {
    let timer: NodeJS.Timeout;
    const arm = (leftMs: number): void => {
      timer =
        leftMs > TIMER_MS_MAX
          ? setTimeout(arm, TIMER_MS_MAX, leftMs - TIMER_MS_MAX)
          : setTimeout(callback, Math.max(0, leftMs));
    };
    arm(delayMs);
    return () => clearTimeout(timer);
  },
};

const ID_BYTES = 12;
/** Asking for random bytes costs about the same for one id as for this many. */
const IDS_AT_ONCE = 128;
let unused = Buffer.alloc(0);

function randomId(): string {
  if (unused.length === 0) unused = randomBytes(ID_BYTES * IDS_AT_ONCE);
  const id = unused.toString('hex', 0, ID_BYTES);
  unused = unused.subarray(ID_BYTES);
  return id;
}

export const systemRandom: Random = {
  id: randomId,
  fraction: () => Math.random(),
};
