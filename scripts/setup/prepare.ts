import { buildPrograms } from '../../backends/host/programs.js';
import { ensureBaseImage, type BuildOptions } from '../../backends/images/base.js';
import { assertSuitable } from './machine.js';
import { NODE_PACKAGES, ensurePackages, missingPackages } from './packages.js';

/** The Debian packages that a node needs and this machine lacks. */
export function missingPrerequisites(): string[] {
  return missingPackages(NODE_PACKAGES);
}

/** Gets this machine ready to run a node. With nothing to do, it returns at once and says nothing. */
export async function prepare({ store, onProgress = () => {} }: BuildOptions): Promise<void> {
  assertSuitable();
  await ensurePackages(NODE_PACKAGES, onProgress);
  await buildPrograms({ store, onProgress });
  await ensureBaseImage({ store, onProgress });
}
