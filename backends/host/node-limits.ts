// What holds for all of a node's sandboxes together: their memory limit, and the idle class.
import { mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { failure } from '../../actors/protocol/errors.js';
import { type CgroupTree, bestEffortCgroups, workloadCgroups } from './cgroup-tree.js';
import { V2_CONTROLLERS, delegate } from './delegation.js';
import { MEMORY_FILES, MiB, readMemoryUse } from './memory-use.js';
import { isErrno } from './tools.js';

const NODE_MEMORY_MB_MIN = 16;
const NODE_MEMORY_MB_MAX = 2 ** 30;

/** One parent is idle for all, because each idle cgroup still has a small weight, and thousands would add up. */
export async function makeIdleClass(tree: CgroupTree): Promise<void> {
  const { cpu } = bestEffortCgroups(tree);
  await mkdir(cpu, { recursive: true });
  if (tree.version === 2) await delegate(cpu, V2_CONTROLLERS);
  await writeFile(join(cpu, 'cpu.idle'), '1');
}

export function checkNodeMemory(memoryMb: number | null): void {
  if (memoryMb === null) return;
  if (Number.isInteger(memoryMb) && memoryMb >= NODE_MEMORY_MB_MIN && memoryMb <= NODE_MEMORY_MB_MAX) return;
  throw failure(
    'invalid',
    `The node's memory limit must be a whole number of MiB from ${NODE_MEMORY_MB_MIN} to ` +
      `${NODE_MEMORY_MB_MAX}, not ${memoryMb}.`,
  );
}

/**
 * Guests and the daemon are outside this limit, so the kernel never picks them when it is reached. Null lifts it.
 * Refuses a limit that running sandboxes are over, since v2 would kill them to meet it.
 */
export async function limitNodeMemory(tree: CgroupTree, memoryMb: number | null): Promise<void> {
  const { version } = tree;
  const { memory } = workloadCgroups(tree);
  const heldMb = Math.ceil((readMemoryUse(version, memory)?.held ?? 0) / MiB);
  const refusal = failure(
    'invalid',
    `The node's running sandboxes hold ${heldMb} MiB, which does not fit a limit of ${memoryMb} MiB. They are ` +
      'unharmed. Start the node with a higher limit, and stop or pause some before you lower it.',
  );
  if (memoryMb !== null && heldMb > memoryMb) throw refusal;
  // The choice to hang at the limit, rather than kill, is inherited.
  if (version === 1) await writeFile(join(memory, 'memory.oom_control'), '0');
  const unlimited = version === 1 ? '-1' : 'max';
  try {
    const limit = memoryMb === null ? unlimited : String(memoryMb * MiB);
    await writeFile(join(memory, MEMORY_FILES[version].limit), limit);
  } catch (error) {
    throw isErrno(error, 'EBUSY') ? refusal : error;
  }
}
