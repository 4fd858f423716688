// How much of the machine the node may use. The limits of the cgroups above it count.
import { readFileSync } from 'node:fs';
import { availableParallelism, cpus, freemem, loadavg, totalmem } from 'node:os';
import { join } from 'node:path';
import type { Host, HostMeasure } from '../../actors/ports/backend.js';
import { type Hierarchies, counter, lineage, ownHierarchies } from './hierarchies.js';

const MiB = 1024 * 1024;
const FRESH_MS = 100;

const MEMORY_FILES = {
  1: { limit: 'memory.limit_in_bytes', usage: 'memory.usage_in_bytes', prefix: 'total_' },
  2: { limit: 'memory.max', usage: 'memory.current', prefix: '' },
};

/** These files are in the kernel's memory, so reading never waits. A missing one sets no limit. */
function read(folder: string, file: string): string {
  try {
    return readFileSync(join(folder, file), 'utf8');
  } catch {
    return '';
  }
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

export function measureWithin(hierarchies: Hierarchies | null): HostMeasure {
  let [totalBytes, availableBytes, cores] = [totalmem(), freemem(), availableParallelism()];
  if (hierarchies) {
    const { version, own, tops } = hierarchies;
    const files = MEMORY_FILES[version];
    cores = Math.min(cores, cpuQuota(version, own.cpu, tops.cpu));
    for (const folder of lineage(own.memory, tops.memory)) {
      const limitBytes = parseInt(read(folder, files.limit));
      if (!(limitBytes < totalmem())) continue;
      const stat = read(folder, 'memory.stat');
      const cacheBytes =
        counter(stat, `${files.prefix}inactive_file`) + counter(stat, `${files.prefix}active_file`);
      const usedBytes = Math.max(0, Number(read(folder, files.usage)) - cacheBytes);
      totalBytes = Math.min(totalBytes, limitBytes);
      availableBytes = Math.min(availableBytes, Math.max(0, limitBytes - usedBytes));
    }
  }
  return {
    cpus: cores,
    load: (loadavg()[0] ?? 0) / machineCores(),
    memoryTotalMb: Math.floor(totalBytes / MiB),
    memoryAvailableMb: Math.floor(availableBytes / MiB),
  };
}

let knownCores = 0;

/** The load average counts the whole machine, whichever cores this process may use. */
function machineCores(): number {
  return (knownCores ||= cpus().length || availableParallelism());
}

export function createHost(): Host {
  let hierarchies: Hierarchies | null = null;
  try {
    hierarchies = ownHierarchies();
  } catch {
    // Without cgroups nothing above limits the node. Opening a backend reports their absence.
  }
  let last = { atMs: performance.now(), measure: measureWithin(hierarchies) };
  return {
    measure(): HostMeasure {
      const atMs = performance.now();
      if (atMs - last.atMs > FRESH_MS) last = { atMs, measure: measureWithin(hierarchies) };
      return last.measure;
    },
  };
}
