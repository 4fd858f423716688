// A cell's cgroups. They lie beside the sandboxes', under the node's limit, and their limits change from run to run.
import { writeFile } from 'node:fs/promises';
import { basename, join } from 'node:path';
import type { Use } from '../../actors/protocol/info.js';
import { type CgroupTree, childrenOf, workloadCgroups } from '../host/cgroup-tree.js';
import { distinct } from '../host/hierarchies.js';
import type { Instruction } from '../host/launcher.js';
import { MEMORY_FILES, MiB, readMemoryUse } from '../host/memory-use.js';
import { type HostTraits, type Limits, SandboxCgroups, swapLimitFile } from '../host/sandbox-cgroups.js';
import { isErrno } from '../host/tools.js';

const PREFIX = 'c-';
/** While an interpreter loads its modules. */
const FIRST_LIMITS: Limits = { cpus: 1, memoryMb: 1024, processesMax: 1024 };

/** Removes the cells of an earlier daemon. Their processes ended with it. */
export async function removeCellCgroups(tree: CgroupTree): Promise<void> {
  const names = new Set((await Promise.all(distinct(workloadCgroups(tree)).map(childrenOf))).flat());
  for (const name of names) {
    if (name.startsWith(PREFIX)) await new CellCgroups(tree, name.slice(PREFIX.length)).remove();
  }
}

export class CellCgroups extends SandboxCgroups {
  readonly #version: 1 | 2;
  /** Null after a change that failed half-way. */
  #limits: Limits | null = FIRST_LIMITS;

  constructor(tree: CgroupTree, id: string) {
    super(tree, id, 'latency-sensitive', PREFIX);
    this.#version = tree.version;
  }

  make(host: HostTraits): Instruction[] {
    return this.#settings(FIRST_LIMITS, host);
  }

  /** False if the cell already holds more memory than that. */
  async limit({ cpus, memoryMb, processesMax }: Limits, host: HostTraits): Promise<boolean> {
    const now = this.#limits;
    if (now?.cpus === cpus && now.memoryMb === memoryMb && now.processesMax === processesMax) return true;
    // v2 would kill to meet a lower limit.
    if ((this.measure()?.memoryMb ?? 0) >= memoryMb) return false;
    this.#limits = null;
    const write = (path: string, value: string | number): Promise<void> =>
      writeFile(path, String(value), { flag: 'r+' });
    // v1 wants the limit with swap never to be below the one without.
    if (this.#version === 1 && host.swapAccounted)
      await write(join(this.workload.memory, swapLimitFile(1)), -1);
    for (const setting of this.#settings({ cpus, memoryMb, processesMax }, host)) {
      try {
        if (setting[0] === 'write') await write(setting[1], setting[2]);
      } catch (error) {
        if (isErrno(error, 'EBUSY') && basename(String(setting[1])) === MEMORY_FILES[1].limit) return false;
        throw error;
      }
    }
    this.#limits = { cpus, memoryMb, processesMax };
    return true;
  }

  measure(): Use | null {
    const use = readMemoryUse(this.#version, this.workload.memory);
    const cpuMs = (this.cpuUsedUs() ?? 0) / 1000;
    const toMb = (bytes: number): number => Math.round((10 * bytes) / MiB) / 10;
    return use && { memoryMb: toMb(use.held), cacheMb: toMb(use.cache), swapMb: toMb(use.swap), cpuMs };
  }

  /** A cell is never swapped: an idle one is closed instead, and a busy one has a clock running. */
  #settings(limits: Limits, host: HostTraits): Instruction[] {
    const unswapped: Instruction[] =
      this.#version === 1 ? [['write', join(this.workload.memory, 'memory.swappiness'), 0]] : [];
    return [...this.makeWorkload({ ...limits, processesMax: limits.processesMax + 1 }, host), ...unswapped];
  }
}
