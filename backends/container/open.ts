import { mkdir, open } from 'node:fs/promises';
import { resolve } from 'node:path';
import type { Logger } from '../../actors/ports/world.js';
import { findTree, workloadCgroups } from '../host/cgroup-tree.js';
import { DiskWatch } from '../host/disk-watch.js';
import { ownHierarchies } from '../host/hierarchies.js';
import { LayerWatch } from '../host/layer-watch.js';
import { createHost } from '../host/measure.js';
import { checkNodeMemory, limitNodeMemory } from '../host/node-limits.js';
import { buildPrograms } from '../host/programs.js';
import { noteStore } from '../images/store-mount.js';
import { ContainerBackend } from './backend.js';
import { backendFolder, sandboxesFolder } from './folders.js';
import { openRuntime } from './runtime.js';
import { ShortageWatch } from './shortage-watch.js';
import { openWorkshop } from './workshop.js';

export interface ContainerOptions {
  readonly home: string;
  readonly store: string;
  /** A second, caching mount of the store, from which sandboxes read their layers. */
  readonly layerCache?: string;
  /** crun, which is the default, or runc: a name on the PATH, or an absolute path. */
  readonly ociRuntime?: string;
  readonly logger: Logger;
  /** A hard limit on all the node's sandboxes together. Each start sets it anew; without one there is none. */
  readonly memoryMb?: number | null;
}

/** The caller makes sure that no other process has this home open. `close` leaves the sandboxes running. */
export async function openContainerBackend(options: ContainerOptions): Promise<ContainerBackend> {
  if (process.geteuid?.() !== 0) {
    throw new Error('Containers need root, to mount layers and make cgroups. Start the node with sudo.');
  }
  const memoryMb = options.memoryMb ?? null;
  checkNodeMemory(memoryMb);
  const [home, store] = [resolve(options.home), resolve(options.store)];
  // First, since the rest needs room on a disk that may have filled while no daemon ran.
  await mkdir(backendFolder(home), { recursive: true, mode: 0o700 });
  const disk = await DiskWatch.open(backendFolder(home), options.logger);
  const hierarchies = ownHierarchies();
  const tree = await findTree(backendFolder(home), hierarchies);
  await noteStore(home, store);
  const programs = await buildPrograms({ store, home });
  const runtime = await openRuntime(options.ociRuntime, { store, home }, programs);
  const reads = await LayerWatch.open(backendFolder(home), options.logger);
  const site = { home, store, layerCache: options.layerCache, hierarchies, tree, programs, runtime, reads };
  const workshop = await openWorkshop(site).catch((error: unknown) => {
    reads.close();
    throw error;
  });
  try {
    await limitNodeMemory(tree, memoryMb);
  } catch (error) {
    reads.close();
    await workshop.launcher.close();
    throw error;
  }
  const host = { ...createHost({ ...hierarchies, own: workloadCgroups(tree) }), disk: () => disk.measure() };
  const watch = await ShortageWatch.open(home, host);
  options.logger.info(
    { cgroupVersion: tree.version, cgroups: tree.roots, runtime: runtime.version },
    'container backend is open',
  );
  return new ContainerBackend(site, workshop, await open(sandboxesFolder(home)), options.logger, host, watch);
}
