// Waiting and trying again, on the clock port.
import { sleep, type Clock, type World } from '../ports/world.js';
import { failure, messageOf, RollboxError } from '../protocol/errors.js';

const BACKOFF_FIRST_MS = 20;
const BACKOFF_MAX_MS = 1000;

export function backOff(world: World, failures: number): Promise<void> {
  const ceilingMs = Math.min(BACKOFF_MAX_MS, BACKOFF_FIRST_MS * 2 ** failures);
  return sleep(world.clock, ceilingMs * (0.5 + world.random.fraction() / 2));
}

/** Tries until it works. A RollboxError that is not retryable is a verdict, and is passed on. */
export async function persist<T>(world: World, what: string, attempt: () => Promise<T>): Promise<T> {
  for (let failures = 0; ; failures++) {
    try {
      return await attempt();
    } catch (error) {
      if (error instanceof RollboxError && !error.retryable) throw error;
      if (failures % 60 === 5)
        world.logger.warn({ cause: messageOf(error), failures }, `still trying to ${what}`);
      await backOff(world, failures);
    }
  }
}

/** For one try at the store on a caller's behalf: the caller's SDK does the retrying. */
export function fromStore<T>(call: Promise<T>): Promise<T> {
  return call.catch((error: unknown) => {
    throw failure('unavailable', `The node cannot reach its journal (${messageOf(error)}). Try again.`);
  });
}

/** The promise's value, or undefined if it takes longer than `waitMs`. */
export function within<T>(clock: Clock, waitMs: number, promise: Promise<T>): Promise<T | undefined> {
  return new Promise((resolve, reject) => {
    const cancel = clock.after(waitMs, () => resolve(undefined));
    void promise.then(resolve, reject).then(cancel);
  });
}

/** Runs work that nobody awaits. Its failure is logged, and stops nothing else. */
export function detach(world: World, what: string, work: Promise<unknown>): void {
  work.catch((err: unknown) => world.logger.error({ err }, `failed to ${what}`));
}

/** Runs `round` for ever, with a pause after each. A round that fails is logged. */
export function every(world: World, pauseMs: number, what: string, round: () => Promise<void> | void): void {
  const run = async (): Promise<void> => {
    try {
      await round();
    } catch (err) {
      const passing = err instanceof RollboxError && err.retryable;
      world.logger[passing ? 'debug' : 'error']({ err }, `failed to ${what}`);
    }
    world.clock.after(pauseMs, () => void run());
  };
  void run();
}

/** A clock whose timers can all be cancelled at once, for good. */
export function stoppable(clock: Clock): Clock & { stop(): void } {
  let timers: Set<() => void> | null = new Set();
  return {
    nowMs: () => clock.nowMs(),
    monotonicMs: () => clock.monotonicMs(),
    after(delayMs, callback) {
      if (!timers) return () => {};
      const cancel = clock.after(delayMs, () => {
        timers?.delete(cancel);
        callback();
      });
      timers.add(cancel);
      return () => {
        if (timers?.delete(cancel)) cancel();
      };
    },
    stop() {
      for (const cancel of timers ?? []) cancel();
      timers = null;
    },
  };
}
