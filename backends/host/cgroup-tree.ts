// The cgroups of one home, below the cgroup that its node was first started in:
//
//   rollbox-<hash of the home>/
//     launcher/            the launcher, and its children until they join a sandbox
//     guests/s-<id>/       the guest, outside the workload's limits
//     workloads/s-<id>/    all that the guest starts
//     best-effort/s-<id>/  takes its place in the cpu hierarchy for that class; inside workloads/ under v2
//
// Guests share the controllers of guests/, since every memory cgroup costs kernel memory. Their own cgroups only
// say which processes to kill, and under v1 exist in the pids hierarchy alone.
import { createHash } from 'node:crypto';
import { existsSync, realpathSync } from 'node:fs';
import { mkdir, readdir, rmdir, writeFile } from 'node:fs/promises';
import { basename, dirname, join, resolve } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { z } from 'zod';
import { V2_CONTROLLERS, delegate, processesIn, startingCgroup, undelegate } from './delegation.js';
import { CONTROLLERS, type Folders, type Hierarchies, distinct, eachController } from './hierarchies.js';
import { publishJson } from './publish.js';
import { readRecord, recordHead } from './records.js';
import { isErrno, unlessMissing, withLock } from './tools.js';

/** A process in uninterruptible sleep, as on a hung network mount, outlasts SIGKILL. */
const KILL_WAIT_MS = 60_000;

export interface CgroupTree {
  readonly version: 1 | 2;
  readonly roots: Folders;
}

const treeRecord = z.object({
  roots: z.partialRecord(z.enum(CONTROLLERS), z.string()),
});

/** The same for every spelling of the home's path, whether the home exists or not. */
export function homeHash(home: string): string {
  const real = (path: string): string =>
    existsSync(path) ? realpathSync(path) : join(real(dirname(path)), basename(path));
  return createHash('sha256')
    .update(real(resolve(home)))
    .digest('hex')
    .slice(0, 16);
}

function treeRecordPath(home: string): string {
  return join(home, 'cgroups.json');
}

/** Where the home's cgroups are, or would be made. Changes nothing. */
export async function findTree(home: string, { version, own }: Hierarchies): Promise<CgroupTree> {
  const recorded = (await readRecord(treeRecordPath(home), treeRecord))?.roots;
  const name = `rollbox-${homeHash(home)}`;
  const roots = eachController((controller) => {
    const root = recorded?.[controller];
    // A copy of a home carries the record of the original, whose cgroups are not its own.
    if (root && basename(root) === name && existsSync(root)) return root;
    return join(startingCgroup(own[controller]), name);
  });
  return { version, roots };
}

/** The record comes first, so that no crash leaves cgroups which nothing points to. */
export async function makeTree(home: string, { version, roots }: CgroupTree): Promise<void> {
  await publishJson(treeRecordPath(home), { ...recordHead(), roots });
  for (const root of distinct(roots)) {
    for (const part of ['guests', 'workloads']) await mkdir(join(root, part), { recursive: true });
  }
  if (version === 2) {
    const parent = dirname(roots.pids);
    // Another home may be taking the same parent's controllers back.
    await withLock(parent, async () => {
      for (const folder of [parent, roots.pids, join(roots.pids, 'workloads')]) {
        await delegate(folder, V2_CONTROLLERS);
      }
    });
  }
  await mkdir(launcherCgroup({ version, roots }), { recursive: true });
}

/** The parents of the latency-sensitive workloads. The node's memory limit is set here. */
export function workloadCgroups({ roots }: CgroupTree): Folders {
  return eachController((controller) => join(roots[controller], 'workloads'));
}

/** The parents of the others. They yield to guests too, unless that would take them out of the memory limit. */
export function bestEffortCgroups({ roots }: CgroupTree): Folders {
  const idle = roots.cpu === roots.memory ? 'workloads/best-effort' : 'best-effort';
  return eachController((controller) =>
    join(roots[controller], roots[controller] === roots.cpu ? idle : 'workloads'),
  );
}

export function launcherCgroup({ roots }: CgroupTree): string {
  return join(roots.pids, 'launcher');
}

/**
 * The file that a process with one thread writes "0" to, to join `folder`. Under v1, `tasks` spares it the lock
 * on all thread groups, which waits tens of milliseconds for RCU.
 */
export function joinFile({ version }: CgroupTree, folder: string): string {
  return join(folder, version === 1 ? 'tasks' : 'cgroup.procs');
}

export async function childrenOf(folder: string): Promise<string[]> {
  const entries = (await unlessMissing(readdir(folder, { withFileTypes: true }))) ?? [];
  return entries.filter((entry) => entry.isDirectory()).map(({ name }) => name);
}

/** Sends SIGKILL to all that is in the cgroup. False if that was nothing. */
export async function killProcesses(folder: string): Promise<boolean> {
  const pids = await processesIn(folder);
  if (pids.length === 0) return false;
  // Only v2 has this file, which cannot hit a process id that has been reused.
  const killed = writeFile(join(folder, 'cgroup.kill'), '1', { flag: 'r+' }).then(() => true);
  if (await unlessMissing(killed)) return true;
  for (const pid of pids) {
    try {
      process.kill(pid, 'SIGKILL');
    } catch (error) {
      if (!isErrno(error, 'ESRCH')) throw error;
    }
  }
  return true;
}

async function killUntil(folder: string, isDone: (killedAny: boolean) => Promise<boolean>): Promise<void> {
  const deadlineMs = performance.now() + KILL_WAIT_MS;
  for (let pauseMs = 1; !(await isDone(await killProcesses(folder))); pauseMs = Math.min(2 * pauseMs, 50)) {
    if (performance.now() > deadlineMs) {
      throw new Error(`The processes in ${folder} outlast SIGKILL. Is a disk or a network mount hung?`);
    }
    await delay(pauseMs);
  }
}

/** After `patienceMs` it leaves those that a hung mount holds. They are killed, and will run no more. */
export function emptyCgroup(folder: string, patienceMs = Infinity): Promise<void> {
  const untilMs = performance.now() + patienceMs;
  return killUntil(folder, async (killedAny) => !killedAny || performance.now() > untilMs);
}

async function removeIfEmpty(folder: string): Promise<boolean> {
  try {
    await unlessMissing(rmdir(folder));
    return true;
  } catch (error) {
    if (isErrno(error, 'EBUSY')) return false;
    throw error;
  }
}

/** Kills what is in a cgroup that has no children, and removes it. No harm if it does not exist. */
export async function removeCgroup(folder: string): Promise<void> {
  if (!(await removeIfEmpty(folder))) await killUntil(folder, () => removeIfEmpty(folder));
}

export async function removeTree({ version, roots }: CgroupTree): Promise<void> {
  const remove = async (folder: string): Promise<void> => {
    for (const child of await childrenOf(folder)) await remove(join(folder, child));
    await removeCgroup(folder);
  };
  for (const root of distinct(roots)) await remove(root);
  const parent = dirname(roots.pids);
  if (version === 2) await withLock(parent, () => undelegate(parent, V2_CONTROLLERS));
}
