// Answers within a deadline from a store that may be slow, and lets a retry profit from the wait so far.
import { failure } from '../../actors/protocol/errors.js';

/** Under the 2.5 s for which a node waits for its peer. */
const DEADLINE_MS = 1800;
/** How long an answer that came too late is kept for retries. */
const LATE_KEPT_MS = 10_000;

export class PromptAnswers<T> {
  /** Only questions that missed the deadline are shared, so a store that is quick never gives a stale answer. */
  readonly #late = new Map<string, Promise<T>>();

  constructor(private readonly store: string) {}

  ask(key: string, look: () => Promise<T>): Promise<T> {
    const answer = this.#late.get(key) ?? look();
    return new Promise((resolve, reject) => {
      let waiting = true;
      const timer = setTimeout(() => {
        waiting = false;
        this.#keep(key, answer);
        reject(failure('unavailable', `The layer store ${this.store} is slow to answer. Try again.`));
      }, DEADLINE_MS);
      void answer.then(resolve, reject).finally(() => clearTimeout(timer));
      // An error is given once, so that the next try finds what has been put right.
      answer.catch(() => waiting && this.#forget(key, answer));
    });
  }

  #keep(key: string, answer: Promise<T>): void {
    if (this.#late.has(key)) return;
    this.#late.set(key, answer);
    const expire = () => setTimeout(() => this.#forget(key, answer), LATE_KEPT_MS).unref();
    answer.then(expire, expire);
  }

  #forget(key: string, answer: Promise<T>): void {
    if (this.#late.get(key) === answer) this.#late.delete(key);
  }
}
