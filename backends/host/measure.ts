// How much of the machine the node may use. The limits of the cgroups above its sandboxes count.
import { existsSync, readFileSync } from 'node:fs';
import { availableParallelism, cpus, loadavg } from 'node:os';
import { join } from 'node:path';
import type { Host, HostMeasure } from '../../actors/ports/backend.js';
import { type Hierarchies, counter, lineage, ownHierarchies } from './hierarchies.js';
import { MEMORY_FILES, MiB, looseSwapCache, readKernelFile as read, readMemoryUse } from './memory-use.js';
import { swapLimitFile } from './sandbox-cgroups.js';

const FRESH_MS = 100;

/**
 * Unwritten cache is given back only as fast as the disk takes it. Counted in full it would hide a shortage; not
 * counted, one sandbox that writes a large file would get others evicted.
 */
const UNWRITTEN_SHARE = 1 / 2;

/** In bytes. */
interface Room {
  readonly total: number;
  readonly available: number;
  readonly swapTotal: number;
  readonly swapFree: number;
}

/** The lowest CPU quota on `folder` or above it, in cores. Infinity if there is none. */
export function cpuQuota(version: 1 | 2, folder: string, top: string): number {
  const quotas = lineage(folder, top).map((at) => {
    const [quota, period] =
      version === 1
        ? [read(at, 'cpu.cfs_quota_us'), read(at, 'cpu.cfs_period_us')]
        : read(at, 'cpu.max').split(' ');
    return Number(quota) > 0 ? Number(quota) / Number(period) : Infinity;
  });
  return Math.min(...quotas);
}

/** The kernel's own accounts of the whole machine. */
export interface MachineFiles {
  readonly meminfo: string;
  readonly zoneinfo: string;
}

function readMachineFiles(): MachineFiles {
  const whole = (path: string): string => {
    try {
      return readFileSync(path, 'latin1');
    } catch {
      return '';
    }
  };
  return { meminfo: read('/proc', 'meminfo'), zoneinfo: whole('/proc/zoneinfo') };
}

/**
 * Freed pages wait on a list of each core's, where MemAvailable misses them. After a large reclaim that is hundreds
 * of MiB for many seconds. Pages are taken to be 4 KiB; with larger ones this counts too little.
 */
function freeOnCores(zoneinfo: string): number {
  let pages = 0;
  for (const [, count] of zoneinfo.matchAll(/ count: +(\d+)/g)) pages += Number(count);
  return pages * 4096;
}

function machineRoom({ meminfo, zoneinfo }: MachineFiles): Room {
  const of = (name: string): number => counter(meminfo, name) * 1024;
  const lists = of('Active\\(anon\\)') + of('Inactive\\(anon\\)');
  const loose = looseSwapCache(of('SwapCached'), lists, of('AnonPages') + of('Shmem'));
  return {
    total: of('MemTotal'),
    available:
      of('MemAvailable') +
      freeOnCores(zoneinfo) +
      loose -
      (1 - UNWRITTEN_SHARE) * (of('Dirty') + of('Writeback')),
    swapTotal: of('SwapTotal'),
    swapFree: of('SwapFree'),
  };
}

/** `room`, less whatever the cgroup at `folder` does not allow. A missing file sets no limit. */
function narrow(room: Room, version: 1 | 2, folder: string, machine: Room): Room {
  const number = (file: string): number => {
    const value = parseInt(read(folder, file));
    return value < Number.MAX_SAFE_INTEGER ? value : Infinity;
  };
  const limit = number(MEMORY_FILES[version].limit);
  let swapLimit = machine.swapTotal > 0 ? number(swapLimitFile(version)) : Infinity;
  // Under v1 that limit is on memory and swap together.
  if (version === 1 && swapLimit < Infinity) swapLimit -= limit;
  const use = (limit < machine.total || swapLimit < Infinity) && readMemoryUse(version, folder);
  if (!use) return room;
  return {
    total: Math.min(room.total, limit),
    available: Math.min(room.available, limit - use.held - (1 - UNWRITTEN_SHARE) * use.unwritten),
    swapTotal: Math.min(room.swapTotal, swapLimit),
    swapFree: Math.min(room.swapFree, swapLimit - use.swap),
  };
}

export function measureWithin(hierarchies: Hierarchies | null, files = readMachineFiles()): HostMeasure {
  const machine = machineRoom(files);
  let [room, cores] = [machine, availableParallelism()];
  if (hierarchies) {
    const { version, own, tops } = hierarchies;
    cores = Math.min(cores, cpuQuota(version, own.cpu, tops.cpu));
    for (const folder of lineage(own.memory, tops.memory)) room = narrow(room, version, folder, machine);
    // Swap that is not counted by cgroup would add to a sandbox's limit, so none is used.
    const accounted = own.memory === tops.memory || existsSync(join(own.memory, swapLimitFile(version)));
    if (!accounted) room = { ...room, swapTotal: 0, swapFree: 0 };
  }
  const mb = (bytes: number): number => Math.max(0, Math.floor(bytes / MiB));
  return {
    cpus: cores,
    load: (loadavg()[0] ?? 0) / machineCores(),
    memoryTotalMb: mb(room.total),
    memoryAvailableMb: mb(Math.min(room.available, room.total)),
    swapTotalMb: mb(room.swapTotal),
    swapFreeMb: mb(room.swapFree),
  };
}

let knownCores = 0;

/** The load average counts the whole machine, whichever cores this process may use. */
function machineCores(): number {
  return (knownCores ||= cpus().length || availableParallelism());
}

function ownIfAny(): Hierarchies | null {
  try {
    return ownHierarchies();
  } catch {
    // Without cgroups nothing above limits the node. Opening a backend reports their absence.
    return null;
  }
}

/** Measures as seen from the `own` cgroups of `hierarchies`. */
export function createHost(hierarchies = ownIfAny()): Pick<Host, 'measure'> {
  let last = { atMs: performance.now(), measure: measureWithin(hierarchies) };
  return {
    measure(): HostMeasure {
      const atMs = performance.now();
      if (atMs - last.atMs > FRESH_MS) last = { atMs, measure: measureWithin(hierarchies) };
      return last.measure;
    },
  };
}
