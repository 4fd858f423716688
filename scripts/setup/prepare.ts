import { hasCode } from '../../actors/protocol/errors.js';
import { buildPrograms } from '../../backends/host/programs.js';
import { ensureBaseImage, type BuildOptions } from '../../backends/images/base.js';
import { noteStore } from '../../backends/images/store-mount.js';
import { assertSuitable } from './machine.js';
import { NODE_PACKAGES, ensurePackages, missingPackages } from './packages.js';
import { ensureSqlite } from './sqlite.js';

/** The Debian packages that a node needs and this machine lacks. */
export function missingPrerequisites(): string[] {
  return missingPackages(NODE_PACKAGES);
}

/** Gets this machine ready to run a node. With nothing to do, it returns at once and says nothing. */
export async function prepare({ onProgress = () => {}, ...options }: BuildOptions): Promise<void> {
  assertSuitable();
  await ensurePackages(NODE_PACKAGES, onProgress);
  await ensureSqlite(onProgress);
  await prepareStore({ ...options, onProgress });
}

/** Builds the programs and the base image. Needs the node's packages. */
export async function prepareStore({ store, home, onProgress = () => {} }: BuildOptions): Promise<void> {
  if (home !== undefined) await noteStore(home, store);
  await buildPrograms({ store, home, onProgress });
  await ensureBaseImage({ store, home, onProgress }).catch((error: unknown) => {
    if (!hasCode(error, 'unavailable')) throw error;
    // The node's running sandboxes need their daemon, store or no store.
    onProgress(`${error.message} Until then the node creates no sandboxes.`);
  });
}
