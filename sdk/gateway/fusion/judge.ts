// Gets a program its result in the time that verl allows. verl scores an error as a wrong answer, and tries only three
// times, so our failures are retried here, and a request that comes again keeps its place in the queue.
import { setTimeout as sleep } from 'node:timers/promises';
import { CallerError, hasCode, messageOf } from '../../../actors/protocol/errors.js';
import type { CallResult } from '../../client/calls.js';

/** verl comes again after at most 2 s, and the `sandbox-fusion` package after at most 9 s. */
const KEPT_MS = 15_000;
const PAUSE_FIRST_MS = 100;
const PAUSE_MAX_MS = 2000;

type Attempt = (signal: AbortSignal) => Promise<CallResult>;

/** Either the program's result, or why there is none yet. */
export type Verdict = { readonly result: CallResult } | { readonly late: string };

/** A quota frees up, and says nothing about the program. */
export const isCallersFault = (error: unknown): boolean =>
  error instanceof CallerError && !error.retryable && !hasCode(error, 'quota');

export class Trial {
  readonly result: Promise<CallResult>;
  /** Never rejects. */
  readonly ended: Promise<unknown>;
  setback = 'It is still queued or running.';
  readonly #abandon = new AbortController();

  constructor(attempt: Attempt) {
    this.result = this.#persist(attempt);
    this.ended = this.result.catch(() => {});
  }

  abandon(): void {
    this.#abandon.abort();
  }

  /** A call has no effect but its result, so it can be made again. */
  async #persist(attempt: Attempt): Promise<CallResult> {
    const { signal } = this.#abandon;
    for (let pauseMs = PAUSE_FIRST_MS; ; pauseMs = Math.min(2 * pauseMs, PAUSE_MAX_MS)) {
      try {
        return await attempt(signal);
      } catch (error) {
        if (isCallersFault(error)) throw error;
        this.setback = messageOf(error);
      }
      await sleep(pauseMs, null, { signal });
    }
  }
}

export class Judge {
  /** Trials whose request was told to come again, oldest first. Forgetting one costs only its place in the queue. */
  readonly #unclaimed = new Map<string, Map<Trial, NodeJS.Timeout>>();

  /**
   * `digest` names the caller and the whole request. No two requests get the result of one run.
   * `signal` says that the caller has gone.
   */
  async decide(digest: string, begin: () => Trial, withinMs: number, signal: AbortSignal): Promise<Verdict> {
    const trial = this.#claim(digest) ?? begin();
    const settled = new AbortController();
    const stop = (): void => settled.abort();
    signal.addEventListener('abort', stop);
    if (signal.aborted) stop();
    try {
      const due = sleep(Math.max(0, withinMs), null, { signal: settled.signal }).catch(() => null);
      const result = await Promise.race([trial.result, due]);
      if (result) return { result };
      if (signal.aborted) trial.abandon();
      else this.#keep(digest, trial);
      return { late: trial.setback };
    } finally {
      signal.removeEventListener('abort', stop);
      stop();
    }
  }

  #keep(digest: string, trial: Trial): void {
    const expiry = setTimeout(() => this.#claim(digest)?.abandon(), KEPT_MS).unref();
    const trials = this.#unclaimed.get(digest) ?? new Map<Trial, NodeJS.Timeout>();
    this.#unclaimed.set(digest, trials.set(trial, expiry));
  }

  #claim(digest: string): Trial | null {
    const trials = this.#unclaimed.get(digest);
    const [oldest] = trials ?? [];
    if (!trials || !oldest) return null;
    const [trial, expiry] = oldest;
    clearTimeout(expiry);
    trials.delete(trial);
    if (trials.size === 0) this.#unclaimed.delete(digest);
    return trial;
  }
}
