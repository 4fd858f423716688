// What a memory cgroup holds. These files are in the kernel's memory, so reading them never waits for a disk.
import { closeSync, openSync, readSync } from 'node:fs';
import { counter } from './hierarchies.js';

export const MiB = 1024 * 1024;
export const toMb = (bytes: number): number => Math.round((bytes / MiB) * 100) / 100;

export const MEMORY_FILES = {
  1: { limit: 'memory.limit_in_bytes', usage: 'memory.usage_in_bytes' },
  2: { limit: 'memory.max', usage: 'memory.current' },
} as const;

const buffer = Buffer.alloc(16 * 1024);

/** Empty if the file is missing, or its cgroup is being removed. */
export function readKernelFile(folder: string, file: string): string {
  let fd: number | undefined;
  try {
    fd = openSync(`${folder}/${file}`, 'r');
    return buffer.toString('latin1', 0, readSync(fd, buffer));
  } catch {
    return '';
  } finally {
    if (fd !== undefined) closeSync(fd);
  }
}

/** In bytes. */
export interface MemoryUse {
  /** Resident, and not given back without writing to swap. The kernel's own memory for the cgroup is part of it. */
  readonly held: number;
  /** Given back by dropping it: file cache, and copies of pages that are in swap and that no process has mapped. */
  readonly cache: number;
  /** The part of `cache` that has to reach a disk first. */
  readonly unwritten: number;
  readonly swap: number;
}

/** Swap cache that is mapped is in use. The rest shows as what the anonymous lists hold beyond all known owners. */
export function looseSwapCache(swapCached: number, anonymousLists: number, owned: number): number {
  return Math.max(0, Math.min(swapCached, anonymousLists - owned));
}

/** Counts the cgroups below `folder` too. Null if there is no such cgroup. */
export function readMemoryUse(version: 1 | 2, folder: string): MemoryUse | null {
  const stat = readKernelFile(folder, 'memory.stat');
  const usage = parseInt(readKernelFile(folder, MEMORY_FILES[version].usage));
  if (stat === '' || Number.isNaN(usage)) return null;
  const of = (v1: string, v2 = v1): number => counter(stat, version === 1 ? `total_${v1}` : v2);
  const lists = of('inactive_anon') + of('active_anon');
  // Some kernels never take pages off this count under v1.
  const swapCached = Math.min(of('swapcached'), lists);
  const loose = looseSwapCache(swapCached, lists, of('rss', 'anon') + of('shmem'));
  const cache = of('inactive_file') + of('active_file') + loose;
  // Under v2, a page that is both in memory and in swap counts as both.
  const swap =
    version === 1 ? of('swap') : Number(readKernelFile(folder, 'memory.swap.current')) - swapCached;
  return {
    held: Math.max(0, usage - cache),
    cache,
    unwritten: Math.min(cache, of('dirty', 'file_dirty') + of('writeback', 'file_writeback')),
    swap: Math.max(0, swap),
  };
}
