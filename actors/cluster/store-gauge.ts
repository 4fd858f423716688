import { failure } from '../protocol/errors.js';
import type { Context } from '../runtime/context.js';
import { fromStore } from '../runtime/patience.js';

/** Turns work away before the store is full, so that what is running can still finish and stop. */
export class StoreGauge {
  used = 0;

  constructor(private readonly context: Context) {}

  async read(): Promise<void> {
    this.used = await fromStore(this.context.journal.used());
  }

  requireRoomFor(what: 'sandboxes' | 'steps'): void {
    const { storeUsedForSandboxes, storeUsedForSteps } = this.context.settings;
    if (this.used < (what === 'steps' ? storeUsedForSteps : storeUsedForSandboxes)) return;
    this.context.reached('store-refused');
    throw failure(
      'store-full',
      `The journal's store is ${Math.floor(this.used * 100)}% full, so new ${what} are refused. ` +
        'Delete finished sandboxes, shorten the retention, or enlarge the store.',
    );
  }
}
