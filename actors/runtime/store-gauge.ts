import type { Journal } from '../ports/journal.js';
import type { World } from '../ports/world.js';
import { errorData, errorFrom, type ErrorData } from '../protocol/errors.js';
import type { NodeSettings } from '../settings.js';
import { fromStore } from './patience.js';

/** Turns work away before the store is full, so that what is running can still finish and stop. */
export class StoreGauge {
  used = 0;

  constructor(
    private readonly ports: World & { readonly journal: Journal },
    private readonly settings: NodeSettings,
  ) {}

  async read(): Promise<void> {
    this.used = await fromStore(this.ports.journal.used());
  }

  refusalOf(what: 'sandboxes' | 'steps'): ErrorData | null {
    const { storeUsedForSandboxes, storeUsedForSteps } = this.settings;
    if (this.used < (what === 'steps' ? storeUsedForSteps : storeUsedForSandboxes)) return null;
    this.ports.reached('store-refused');
    return errorData(
      'store-full',
      `The journal's store is ${Math.floor(this.used * 100)}% full, so new ${what} are refused. ` +
        'Delete finished sandboxes, shorten the retention, or enlarge the store.',
    );
  }

  requireRoomFor(what: 'sandboxes' | 'steps'): void {
    const refusal = this.refusalOf(what);
    if (refusal) throw errorFrom(refusal);
  }
}
