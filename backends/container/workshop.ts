// A running launcher with all that a start needs around it: the cgroup tree, the stage and the layer mounts.
import { existsSync } from 'node:fs';
import { mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import { type CgroupTree, emptyCgroup, joinFile, launcherCgroup, makeTree } from '../host/cgroup-tree.js';
import type { Hierarchies } from '../host/hierarchies.js';
import { Launcher } from '../host/launcher.js';
import { LayerMounts } from '../host/layer-mounts.js';
import type { LayerWatch } from '../host/layer-watch.js';
import { cpuQuota } from '../host/measure.js';
import { makeIdleClass } from '../host/node-limits.js';
import type { Programs } from '../host/programs.js';
import { type HostTraits, swapLimitFile } from '../host/sandbox-cgroups.js';
import { backendFolder, sandboxesFolder } from './folders.js';
import { type HostConfig, readHostConfig } from './oci-config.js';
import type { Runtime } from './runtime.js';
import { STAGE, buildStage } from './stage.js';

const HUNG_LAUNCH_MS = 3000;

export interface Site {
  readonly home: string;
  readonly store: string;
  readonly layerCache?: string;
  readonly programs: Programs;
  readonly runtime: Runtime;
  readonly hierarchies: Hierarchies;
  readonly tree: CgroupTree;
  readonly reads: LayerWatch;
}

export interface Workshop {
  readonly launcher: Launcher;
  readonly layers: LayerMounts;
  readonly host: HostConfig & HostTraits;
}

/**
 * First kills any earlier launcher of this home, with those of its children that have not joined a sandbox's
 * cgroup. Every launch that is still under way then belongs to a sandbox which `list` shows and `destroy` kills.
 */
export async function openWorkshop({
  home,
  store,
  layerCache,
  programs,
  runtime,
  hierarchies,
  tree,
  reads,
}: Site): Promise<Workshop> {
  await mkdir(sandboxesFolder(home), { recursive: true, mode: 0o700 });
  await makeTree(backendFolder(home), tree);
  await makeIdleClass(tree);
  await emptyCgroup(launcherCgroup(tree), HUNG_LAUNCH_MS);
  const host = {
    ...(await readHostConfig(programs.seccomp, runtime)),
    swapAccounted: existsSync(join(tree.roots.memory, swapLimitFile(tree.version))),
    cpusMax: cpuQuota(tree.version, tree.roots.cpu, hierarchies.tops.cpu),
  };
  const launcher = await Launcher.start(programs.launcher, [
    ['write', joinFile(tree, launcherCgroup(tree)), 0],
    ...buildStage(programs.guest, hierarchies.unusedV2),
  ]);
  const place = { home: backendFolder(home), store, layerCache, folder: STAGE.layers };
  const layers = new LayerMounts(launcher, place, reads);
  return { launcher, layers, host };
}
