// Takes turns at starting sandboxes, so that those which wait for a shared store keep no other waiting.
import { setTimeout as delay } from 'node:timers/promises';
import pLimit from 'p-limit';
import { failure } from '../../actors/protocol/errors.js';

/** A start that takes longer is waiting for the store, and needs no core meanwhile. */
const TURN_MS = 250;
/** Each holds a process of the launcher for as long as the store hangs. */
const SHARED_AT_ONCE = 256;
const SHARED_START_MS = 120_000;

export class StartSlots {
  readonly #turns;
  readonly #shared = pLimit(SHARED_AT_ONCE);

  constructor(atOnce: number) {
    this.#turns = pLimit(atOnce);
  }

  /** Once `signal` is aborted, the caller has been refused, and `start` must begin nothing more. */
  run(isShared: boolean, start: (signal?: AbortSignal) => Promise<unknown>): Promise<unknown> {
    if (!isShared) return this.#turns(start);
    const late = new AbortController();
    return new Promise((resolve, reject) => {
      const timer = setTimeout(() => {
        late.abort();
        const waited = `The sandbox waited ${SHARED_START_MS / 1000} s for its layers.`;
        reject(failure('layer-unreadable', `${waited} Check the store's mount on this node.`));
      }, SHARED_START_MS);
      void this.#shared(async () => {
        let started: Promise<unknown> = Promise.resolve();
        await this.#turns(() => {
          if (!late.signal.aborted) started = start(late.signal).then(resolve, reject);
          return Promise.race([started, delay(TURN_MS, null, { ref: false })]);
        });
        await started;
        clearTimeout(timer);
      });
    });
  }
}
