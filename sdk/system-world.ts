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

export const systemRandom: Random = {
  id: () => randomBytes(12).toString('hex'),
  fraction: () => Math.random(),
};
