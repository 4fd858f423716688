// What a machine costs the node.
import { readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import type { DiskUse } from '../../../actors/ports/backend.js';
import { roomAt } from '../disk-watch.js';
import { MiB } from '../memory-use.js';
import { boundsOn } from '../packing.js';
import { isErrno } from '../tools.js';
import type { Berth } from './qemu-process.js';

/** Saving must not take the disk down to where the node stops sandboxes for it. */
export function hasRoomToSave({ cgroups, folder }: Berth): boolean {
  const use = cgroups.use();
  const { freeMb, totalMb } = roomAt(folder);
  return freeMb - (use ? use.memoryMb + use.swapMb : 0) > boundsOn(totalMb * MiB).spareBytes / MiB;
}

/** The files that it writes. Its saved memory is the node's doing, and is not held against it. */
export function diskUseOf(folder: string, written: readonly string[]): DiskUse | null {
  try {
    const inodes = readdirSync(folder).length;
    const files = written.map((file) => statSync(join(folder, file)));
    const changedAtMs = Math.max(0, ...files.map(({ mtimeMs }) => mtimeMs));
    const sizeMb = files.reduce((sum, { blocks }) => sum + (blocks * 512) / MiB, 0);
    return { sizeMb, inodes, quietMs: Math.max(0, Math.round(Date.now() - changedAtMs)), damaged: false };
  } catch (error) {
    if (isErrno(error, 'ENOENT')) return null;
    throw error;
  }
}
