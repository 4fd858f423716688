// Where a sandbox's writable layer is: a folder on the node's disk or, with `diskMb`, a file system of its own.
import { readlinkSync, realpathSync, statSync } from 'node:fs';
import { basename, join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import type { DiskUse } from '../../actors/ports/backend.js';
import { lostError } from '../guest/link.js';
import type { Instruction } from '../host/launcher.js';
import { MiB, readKernelFile } from '../host/memory-use.js';
import { isErrno } from '../host/tools.js';

const FILE = 'disk.ext4';
/** A symbolic link to the loop device. */
const DEVICE = 'disk.device';
/** Empty, except in the mount namespace of a process that has asked for the file system. */
const MOUNT = 'disk';

const BLOCK_BYTES = 4096;
const INODE_BYTES = 256;
/** One for each 8 KiB, which a tree of source files does not exceed. */
const INODES_PER_MB = 128;
const INODES_MIN = 4096;
const INODES_MAX = 2 ** 26;
const DETACH_WAIT_MS = 60_000;

type Run = (instructions: readonly Instruction[]) => Promise<string>;

/** The file is larger than `diskMb` by what ext4 keeps for itself, so that files get what was asked for. */
export function geometryOf(diskMb: number): { sizeBytes: number; inodes: number } {
  const inodes = Math.min(Math.max(diskMb * INODES_PER_MB, INODES_MIN), INODES_MAX);
  const tablesBytes = inodes * INODE_BYTES + Math.ceil(diskMb / 64) * 2 * BLOCK_BYTES + MiB / 4;
  const rawBytes = diskMb * MiB + tablesBytes;
  // The kernel holds back a fiftieth, up to 16 MiB, for its own delayed allocations.
  const sizeBytes = rawBytes + Math.min(rawBytes / 49, 16 * MiB);
  return { sizeBytes: Math.ceil(sizeBytes / BLOCK_BYTES) * BLOCK_BYTES, inodes };
}

/** For a launch that is in the sandbox's folder and a mount namespace of its own. It ends where `upper` belongs. */
export function enterDisk(diskMb: number | null | undefined): Instruction[] {
  if (!diskMb) return [];
  const { sizeBytes, inodes } = geometryOf(diskMb);
  return [
    ['folder', MOUNT, '0700'],
    ['make-disk', FILE, DEVICE, MOUNT, sizeBytes, inodes],
    ['enter', MOUNT],
  ];
}

const fileOf = (folder: string) => statSync(join(folder, FILE), { throwIfNoEntry: false });
const placesOf = (folder: string) => [join(folder, FILE), join(folder, DEVICE), join(folder, MOUNT)] as const;

/** The name of the loop device that holds the sandbox's file system now, or null. */
export function loopOf(folder: string): string | null {
  try {
    const name = basename(readlinkSync(join(folder, DEVICE)));
    // The start of that path depends on the mount namespace in which the file was opened.
    const held = readKernelFile(`/sys/block/${name}/loop`, 'backing_file').trim();
    return held.endsWith(join('/', basename(realpathSync(folder)), FILE)) ? name : null;
  } catch (error) {
    if (isErrno(error, 'ENOENT')) return null;
    throw error;
  }
}

/** ext4 counts a failed write of data as a warning, and one of its own tables as an error. */
function isDamaged(folder: string): boolean {
  const loop = loopOf(folder);
  const counted = (file: string): boolean => Number(readKernelFile(`/sys/fs/ext4/${loop}`, file)) > 0;
  return loop !== null && (counted('warning_count') || counted('errors_count'));
}

/** After `reach`, a child of the launcher finds the layer at `upper`. Throws `lost` if writes to it were lost. */
export function writableLayer(folder: string): { reach: Instruction[]; upper: string } {
  if (!fileOf(folder)) return { reach: [], upper: join(folder, 'upper') };
  if (isDamaged(folder)) throw lostError("its node's disk failed to store its files");
  return {
    reach: [['unshare-mounts'], ['reach-disk', ...placesOf(folder)]],
    upper: join(folder, MOUNT, 'upper'),
  };
}

/** `processes` gives the file that lists the workload's processes. */
export async function measureLayer(
  folder: string,
  processes: () => string,
  run: Run,
): Promise<DiskUse | null> {
  const since = (atMs: number): number => Math.max(0, Math.round(Date.now() - atMs));
  const file = fileOf(folder);
  if (file) {
    const sizeMb = (file.blocks * 512) / MiB;
    return { sizeMb, inodes: 1, quietMs: since(file.ctimeMs), damaged: isDamaged(folder) };
  }
  const upper = join(folder, 'upper');
  if (!statSync(upper, { throwIfNoEntry: false })) return null;
  const printed = await run([['measure-disk', upper, processes()]]);
  const [bytes, inodes, changedAtMs] = printed.split(' ').map(Number) as [number, number, number];
  return { sizeMb: bytes / MiB, inodes, quietMs: since(changedAtMs), damaged: false };
}

/** Comes before the kill. The last unmount would otherwise write out all that is cached, only to have it deleted. */
export async function abandonDisk(folder: string, run: Run): Promise<void> {
  if (loopOf(folder)) await run([['unshare-mounts'], ['abandon-disk', ...placesOf(folder)]]);
}

/** Comes after the kill. The kernel lets go of the file a moment later, and only then can its space come back. */
export async function awaitDetached(folder: string): Promise<void> {
  const deadlineMs = performance.now() + DETACH_WAIT_MS;
  for (let loop; (loop = loopOf(folder)); await delay(5)) {
    if (performance.now() < deadlineMs) continue;
    throw new Error(`The sandbox has ended, but another program still uses /dev/${loop}. End that program.`);
  }
}
