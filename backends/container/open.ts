import { open } from 'node:fs/promises';
import { resolve } from 'node:path';
import type { Backend } from '../../actors/ports/backend.js';
import type { Logger } from '../../actors/ports/world.js';
import { findTree } from '../host/cgroup-tree.js';
import { ownHierarchies } from '../host/hierarchies.js';
import { buildPrograms } from '../host/programs.js';
import { ContainerBackend } from './backend.js';
import { backendFolder, sandboxesFolder } from './folders.js';
import { openWorkshop } from './workshop.js';

export interface ContainerOptions {
  readonly home: string;
  readonly store: string;
  readonly logger: Logger;
}

/** The caller makes sure that no other process has this home open. `close` leaves the sandboxes running. */
export async function openContainerBackend(
  options: ContainerOptions,
): Promise<Backend & { close(): Promise<void> }> {
  if (process.geteuid?.() !== 0) {
    throw new Error('Containers need root, to mount layers and make cgroups. Start the node with sudo.');
  }
  const [home, store] = [resolve(options.home), resolve(options.store)];
  const hierarchies = ownHierarchies();
  const tree = await findTree(backendFolder(home), hierarchies);
  const site = { home, store, hierarchies, tree, programs: await buildPrograms({ store }) };
  const workshop = await openWorkshop(site);
  options.logger.info({ cgroupVersion: tree.version, cgroups: tree.roots }, 'container backend is open');
  return new ContainerBackend(site, workshop, await open(sandboxesFolder(home)), options.logger);
}
