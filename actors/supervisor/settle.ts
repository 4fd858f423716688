import type { Copy } from '../runtime/copy.js';
import type { Context } from '../runtime/context.js';
import { decideEnd, type Ending } from '../sandbox/endings.js';

/**
 * Leaves no doubt about member `id`: a creation that may still be on its way is shut out, and one that has landed is
 * ended by `how`, if that is given. `copy` was read after the member was admitted.
 */
export function settle(context: Context, copy: Copy, id: string, how: Ending | null): Promise<void> {
  const headAtFirst = copy.head;
  return copy.commit((state) => {
    if (state?.info.id === id) return how ? decideEnd(state, id, how) : [];
    // A creation expects the head from before its admission, at which no attempt was live.
    if (copy.head !== headAtFirst || (state && state.phase !== 'ended')) return [];
    context.reached('admission-voided');
    return [{ type: 'voided', id }];
  });
}
