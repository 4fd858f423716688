// Finds and removes what a home's containers have left on the host. Neither needs a daemon or the store.
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import pLimit from 'p-limit';
import type { Logger } from '../../actors/ports/world.js';
import { childrenOf, emptyCgroup, findTree, launcherCgroup, removeTree } from '../host/cgroup-tree.js';
import { processesIn } from '../host/delegation.js';
import { distinct, ownHierarchies } from '../host/hierarchies.js';
import { attachedLoops } from '../host/layer-mounts.js';
import { allMachineFolders, machinesFolder } from '../host/qemu/folders.js';
import { SandboxCgroups, idsWithCgroups } from '../host/sandbox-cgroups.js';
import { removeSwap, swapLeftovers } from '../host/swap.js';
import { runTool } from '../host/tools.js';
import { awaitDetached, loopOf } from './disk.js';
import { backendFolder, idsWithFolders, probeHome, removalCommand, sandboxFolder } from './folders.js';

const KILLS_AT_ONCE = 64;
const LOOP_WAIT_MS = 60_000;

async function cgroupsUnder(folder: string): Promise<string[]> {
  if (!existsSync(folder)) return [];
  const below = await Promise.all((await childrenOf(folder)).map((name) => cgroupsUnder(join(folder, name))));
  return [folder, ...below.flat()];
}

/**
 * One line for each process, cgroup, loop device, swap file and sandbox folder of the home. Mounts exist only in the
 * namespaces of those processes, and each holds a loop device, so none can be left without showing here.
 */
export async function leftovers(home: string): Promise<string[]> {
  const { roots } = await findTree(backendFolder(home), ownHierarchies());
  const cgroups = (await Promise.all(distinct(roots).map(cgroupsUnder))).flat();
  const pids = new Set((await pLimit(KILLS_AT_ONCE).map(cgroups, processesIn)).flat());
  const folders = (await idsWithFolders(home)).map((id) => sandboxFolder(home, id));
  return [
    ...[...pids].map((pid) => `process ${pid}`),
    ...swapLeftovers(home),
    ...cgroups.map((folder) => `cgroup ${folder}`),
    ...(await attachedLoops(backendFolder(home))).map((device) => `loop device ${device}`),
    ...folders.flatMap((folder) => loopOf(folder) ?? []).map((name) => `loop device /dev/${name}`),
    ...[...folders, ...(await allMachineFolders(home))].map((folder) => `folder ${folder}`),
    ...(existsSync(probeHome(home)) ? await leftovers(probeHome(home)) : []),
  ];
}

/** The kernel frees a loop device a moment after its last user has ended. */
async function awaitLoops(folder: string): Promise<void> {
  const deadlineMs = performance.now() + LOOP_WAIT_MS;
  for (let devices; (devices = await attachedLoops(folder)).length > 0; await delay(10)) {
    if (performance.now() < deadlineMs) continue;
    throw new Error(
      `Every sandbox has ended, but another program still uses ${devices.join(', ')}. End it, and try again.`,
    );
  }
}

/** Kills every container and virtual machine of the home. No daemon may be running on it. Can be repeated after a failure. */
export async function removeEverything({ home, logger }: { home: string; logger: Logger }): Promise<void> {
  if (existsSync(probeHome(home))) await removeEverything({ home: probeHome(home), logger });
  const folder = backendFolder(home);
  const tree = await findTree(folder, ownHierarchies());
  await emptyCgroup(launcherCgroup(tree));
  const ids = new Set(await idsWithCgroups(tree));
  await pLimit(KILLS_AT_ONCE).map(ids, (id) => new SandboxCgroups(tree, id).remove());
  await removeTree(tree);
  await removeSwap(home);
  await awaitLoops(folder);
  for (const id of await idsWithFolders(home)) await awaitDetached(sandboxFolder(home, id));
  const [program, ...args] = removalCommand(folder);
  await runTool(program, [...args, machinesFolder(home)]);
  logger.info({ sandboxes: ids.size }, 'removed all containers');
}
