import type { Link } from './link.js';

export const WAIT_FIRST_MS = 1000;
const WAIT_MAX_MS = 10_000;

/**
 * The pace of a long poll. Short waits at first notice a lost message soon; long ones later keep a slow command
 * cheap.
 */
export class Poll {
  readonly #link: Link;
  readonly #waitMaxMs: number;
  #askedAtMs: number;
  #earlyAnswers = 0;

  constructor(
    link: Link,
    public waitMs = WAIT_FIRST_MS,
    waitMaxMs = WAIT_MAX_MS,
  ) {
    this.#link = link;
    this.#waitMaxMs = waitMaxMs;
    this.#askedAtMs = link.clock.monotonicMs();
  }

  /** Call after "not yet". A node that keeps answering so at once is not asked in a tight loop. */
  async again(): Promise<void> {
    const { clock } = this.#link;
    if (clock.monotonicMs() - this.#askedAtMs >= this.waitMs / 2) {
      this.#earlyAnswers = 0;
      this.waitMs = Math.min(2 * this.waitMs, this.#waitMaxMs);
    } else if (this.#earlyAnswers++ > 0) {
      await this.#link.pause(this.#link.backoffMs(this.#earlyAnswers - 2));
    }
    this.#askedAtMs = clock.monotonicMs();
  }
}
