// Looks images up for a creation, which must be answered in time whatever the store does.
import { join } from 'node:path';
import { failure, hasCode } from '../../actors/protocol/errors.js';
import type { ResolvedImage } from '../../actors/protocol/options.js';
import { unlessMissing } from '../host/tools.js';
import { isDisk } from './disk-image.js';
import { isMemory } from './memory-image.js';
import { PromptAnswers } from './prompt-answers.js';
import { withSecondLook } from './second-look.js';
import { isShared, readdir } from './store-fs.js';
import { resolveImage } from './store.js';

export function resolverOf(
  store: string,
  { bootsDisks = false, restoresMemory = false } = {},
): (image: string, layers: readonly string[]) => Promise<ResolvedImage> {
  const answers = new PromptAnswers<ResolvedImage>(store);

  async function look(image: string, layers: readonly string[]): Promise<ResolvedImage> {
    let missing: unknown;
    const found = await withSecondLook(store, () =>
      resolveImage(store, image, layers).catch((error: unknown) => {
        if (!hasCode(error, 'not-found')) throw error;
        missing = error;
        return null;
      }),
    );
    if (found && isDisk(found) && !bootsDisks) {
      throw failure(
        'unsupported',
        `${JSON.stringify(image)} is a disk, which only a full VM boots. Use backend: 'vm'.`,
      );
    }
    if (found && isMemory(found) && !restoresMemory) {
      throw failure(
        'unsupported',
        `${JSON.stringify(image)} is a microVM's memory, which only a microVM goes on from. Use backend: 'microvm', or a snapshot.`,
      );
    }
    if (found) return found;
    if (await unlessMissing(readdir(join(store, 'images')))) throw missing;
    // A node does not start without "base", so this is no mistake of the caller's.
    throw failure(
      'unavailable',
      `The layer store ${store} is empty. Mount it, or run "rollbox up" to build "base".`,
    );
  }

  return async (image, layers) =>
    isShared(store)
      ? answers.ask(JSON.stringify([image, layers]), () => look(image, layers))
      : look(image, layers);
}
