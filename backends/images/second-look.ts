// A shared mount may list a folder from its cache, and so deny what another node has just published.
import { setTimeout as delay } from 'node:timers/promises';
import { isShared } from './store-fs.js';

/** Just over the time for which docs/store.md lets a mount cache names. */
const STALE_MS = 1100;

/** On a shared store, an answer that is falsy counts only if it is still so when the cache has run out. */
export async function withSecondLook<T>(store: string, look: () => Promise<T>): Promise<T> {
  const found = await look();
  return found || !isShared(store) ? found : delay(STALE_MS).then(look);
}
