import { setTimeout as delay } from 'node:timers/promises';
import pLimit from 'p-limit';

export type Turns = <T>(work: () => Promise<T>) => Promise<T>;

/** Runs `atOnce` pieces of work at a time. One that outlasts `turnMs` goes on, and gives its place to the next. */
export function turns(atOnce: number, turnMs: number): Turns {
  const limit = pLimit(atOnce);
  return (work) =>
    new Promise((resolve, reject) => {
      void limit(() => Promise.race([work().then(resolve, reject), delay(turnMs, null, { ref: false })]));
    });
}
