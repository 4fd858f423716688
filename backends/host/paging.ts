// Moves one sandbox's memory out and back, and says when the kernel may do so by itself.
//
// A sandbox that reaches its own limit must be killed, not swapped. v1 has a limit on memory and swap together, which
// sees to that, so swap can always be open. v2 has not: there a sandbox's swap is closed unless the node needs it.
import { join } from 'node:path';
import type { Reclaimable } from '../../actors/protocol/events.js';
import type { Instruction } from './launcher.js';
import { MEMORY_FILES, type MemoryUse } from './memory-use.js';

const RECLAIM_MS_MAX = 20_000;
/** Under v1 the kernel cannot swap the sandbox while its cache is being dropped. */
const DROP_MS_MAX = 2000;
const PREFETCH_MS_MAX = 20_000;
/** The kernel's default. At 0 it would kill rather than swap. */
const SWAPPINESS = 60;

/** The file of a sandbox's memory cgroup, and its value, that opens or closes swap to it. */
export function swapSetting(
  version: 1 | 2,
  open: boolean,
  limitBytes: number,
): [file: string, value: number] {
  return version === 1
    ? ['memory.swappiness', open ? SWAPPINESS : 0]
    : ['memory.swap.max', open ? limitBytes : 0];
}

export function reclaimInstruction(
  version: 1 | 2,
  folder: string,
  what: Reclaimable,
  use: MemoryUse,
): Instruction {
  const wantedBytes = what === 'cache' ? use.cache : use.cache + use.held;
  return [
    'reclaim',
    join(folder, version === 1 ? 'memory.force_empty' : 'memory.reclaim'),
    wantedBytes,
    join(folder, MEMORY_FILES[version].usage),
    join(folder, 'memory.stat'),
    what === 'cache' ? DROP_MS_MAX : RECLAIM_MS_MAX,
  ];
}

export function prefetchInstruction(folder: string): Instruction {
  return ['prefetch', join(folder, 'cgroup.procs'), PREFETCH_MS_MAX];
}
