// One sandbox's part of the cgroup tree: its limits, its counters and its removal.
import { existsSync, readFileSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import type { Use } from '../../actors/protocol/info.js';
import type { Priority, SandboxSpec } from '../../actors/protocol/options.js';
import {
  type CgroupTree,
  bestEffortCgroups,
  childrenOf,
  joinFile,
  killProcesses,
  removeCgroup,
  workloadCgroups,
} from './cgroup-tree.js';
import { processesIn } from './delegation.js';
import { Freezer } from './freezer.js';
import { type Folders, counter, distinct, eachController } from './hierarchies.js';
import type { Instruction } from './launcher.js';
import { readKernelFile, readMemoryUse, toMb } from './memory-use.js';
import { ownOoms } from './own-ooms.js';
import { swapSetting } from './paging.js';
import { unlessMissing } from './tools.js';

/** Keeps an id such as "tasks" clear of the kernel's own files. */
const PREFIX = 's-';
const PERIOD_US = 100_000;

export type Limits = Pick<SandboxSpec, 'cpus' | 'memoryMb' | 'processesMax'>;

export interface HostTraits {
  /** Whether the kernel counts swap by cgroup. */
  readonly swapAccounted: boolean;
  /** The quota of the cgroups above, in cores. v1 refuses a child that asks for more. */
  readonly cpusMax: number;
}

export interface MemoryCounts {
  /** Processes that were killed for want of memory, whoever's want that was. */
  readonly kills: number;
  /** Grows when the sandbox is at its own limit with nothing left to drop, and only then. */
  readonly limitHits: number;
}

export function swapLimitFile(version: 1 | 2): string {
  return version === 1 ? 'memory.memsw.limit_in_bytes' : 'memory.swap.max';
}

export async function idsWithCgroups(tree: CgroupTree): Promise<string[]> {
  const parents = [
    join(tree.roots.pids, 'guests'),
    ...distinct(workloadCgroups(tree)),
    bestEffortCgroups(tree).cpu,
  ];
  const names = (await Promise.all(parents.map(childrenOf))).flat();
  return names.filter((name) => name.startsWith(PREFIX)).map((name) => name.slice(PREFIX.length));
}

export class SandboxCgroups {
  readonly #tree: CgroupTree;
  readonly #guest: string;
  readonly #isBestEffort: boolean;
  readonly workload: Folders;

  /** Without a `priority`, it looks where the sandbox is. */
  constructor(tree: CgroupTree, id: string, priority?: Priority, prefix = PREFIX) {
    this.#tree = tree;
    this.#guest = join(tree.roots.pids, 'guests', prefix + id);
    this.#isBestEffort = priority
      ? priority === 'best-effort'
      : existsSync(join(bestEffortCgroups(tree).cpu, prefix + id));
    const parents = this.#isBestEffort ? bestEffortCgroups(tree) : workloadCgroups(tree);
    this.workload = eachController((controller) => join(parents[controller], prefix + id));
  }

  /** The file that lists the guest's process. */
  get guestProcesses(): string {
    return join(this.#guest, 'cgroup.procs');
  }

  get freezer(): Freezer {
    return new Freezer(this.#tree.version, this.workload.freezer);
  }

  /** Comes first in a launch: from here on, `remove` kills the launch wherever it has got to. */
  enterAsGuest(): Instruction[] {
    const { roots } = this.#tree;
    const shared = distinct(roots).filter((root) => root !== roots.pids);
    const folders = [this.#guest, ...shared.map((root) => join(root, 'guests'))];
    return [
      ['folder', this.#guest, '0755'],
      ...folders.map((folder): Instruction => ['write', joinFile(this.#tree, folder), 0]),
    ];
  }

  makeWorkload({ cpus, memoryMb, processesMax }: Limits, host: HostTraits): Instruction[] {
    const { memory, cpu, pids } = this.workload;
    const { version } = this.#tree;
    const bytes = memoryMb * 1024 * 1024;
    const quotaUs = Math.max(1000, Math.floor(Math.min(cpus, host.cpusMax) * PERIOD_US));
    const settings: [folder: string, file: string, value: string | number][] =
      version === 1
        ? [
            [memory, 'memory.limit_in_bytes', bytes],
            [memory, ...swapSetting(version, host.swapAccounted, bytes)],
            // The choice to hang at the limit, rather than kill, is inherited.
            [memory, 'memory.oom_control', 0],
            [cpu, 'cpu.cfs_quota_us', quotaUs],
            [cpu, 'cpu.shares', Math.min(262_144, Math.round(cpus * 1024))],
          ]
        : [
            [memory, 'memory.max', bytes],
            [cpu, 'cpu.max', `${quotaUs} ${PERIOD_US}`],
            [cpu, 'cpu.weight', Math.min(10_000, Math.ceil(cpus * 100))],
          ];
    settings.push([pids, 'pids.max', processesMax]);
    if (host.swapAccounted) settings.push([memory, swapLimitFile(version), version === 1 ? bytes : 0]);
    return [
      ...distinct(this.workload).map((folder): Instruction => ['folder', folder, '0755']),
      ...settings.map(([folder, file, value]): Instruction => ['write', join(folder, file), value]),
    ];
  }

  /** The cpu cgroup comes last: in it, a process may be kept waiting while it holds the lock on all cgroups. */
  get joinFiles(): string[] {
    const { cpu } = this.workload;
    const others = distinct(this.workload).filter((folder) => folder !== cpu);
    return [...others, cpu].map((folder) => joinFile(this.#tree, folder));
  }

  /** The cgroups whose running out of memory the guest keeps count of, in the order of `OOM_EVENT_FDS`. */
  get oomWatched(): string[] {
    return this.#tree.version === 1 ? [this.workload.memory, dirname(this.workload.memory)] : [];
  }

  get userCpuFile(): string {
    return join(this.workload.cpuacct, this.#tree.version === 1 ? 'cpuacct.usage_user' : 'cpu.stat');
  }

  get oomFile(): string {
    return join(this.workload.memory, this.#tree.version === 1 ? 'memory.oom_control' : 'memory.events');
  }

  get cpuFile(): string {
    return join(this.workload.cpuacct, this.#tree.version === 1 ? 'cpuacct.usage' : 'cpu.stat');
  }

  /** The workload's CPU time, or null once it is gone. Under v2, the file's other counters move while nothing runs. */
  cpuUsedUs(): number | null {
    const text = readKernelFile(this.workload.cpuacct, basename(this.cpuFile));
    if (text === '') return null;
    return this.#tree.version === 1 ? Number(text) / 1000 : counter(text, 'usage_usec');
  }

  /** Null once the workload's cgroup is gone. */
  use(): Use | null {
    const use = readMemoryUse(this.#tree.version, this.workload.memory);
    if (!use) return null;
    const [memoryMb, cacheMb, swapMb] = [toMb(use.held), toMb(use.cache), toMb(use.swap)];
    return { memoryMb, cacheMb, swapMb, cpuMs: Math.round(this.cpuUsedUs() ?? 0) / 1000 };
  }

  /** A hit comes before its kill, so reading the kills first never shows a kill without its hit. */
  memoryCounts(): MemoryCounts {
    // This follows most commands, and the thread pool costs several times the read.
    const kills = counter(readFileSync(this.oomFile, 'utf8'), 'oom_kill');
    if (this.#tree.version === 2) {
      return { kills, limitHits: counter(readFileSync(this.oomFile, 'utf8'), 'oom') };
    }
    return { kills, limitHits: ownOoms(this.#guest) };
  }

  /** Kills the sandbox. When this returns, none of its processes is running. */
  async remove(): Promise<void> {
    // The end of PID 1 ends its whole namespace.
    if (await killProcesses(this.#guest)) {
      // Dying takes CPU time too, and a thousand processes on a small quota would take minutes.
      const [file, unlimited] = this.#tree.version === 1 ? ['cpu.cfs_quota_us', '-1'] : ['cpu.max', 'max'];
      await unlessMissing(writeFile(join(this.workload.cpu, file), unlimited, { flag: 'r+' }));
    }
    // Under v1 a frozen process does not die. Killed first, it runs none of its own code when it is thawed.
    if (this.freezer.isOn) {
      await killProcesses(this.workload.freezer);
      await unlessMissing(this.freezer.thaw());
    }
    if (this.#isBestEffort) await this.#leaveIdleClass();
    for (const folder of [this.#guest, ...distinct(this.workload)]) await removeCgroup(folder);
  }

  /** On a busy node, processes in the idle class would not get the time to die. */
  async #leaveIdleClass(): Promise<void> {
    const { roots } = this.#tree;
    const refuge = roots.cpu === roots.pids ? this.#guest : join(roots.cpu, 'guests');
    await killProcesses(this.workload.cpu);
    for (const pid of await processesIn(this.workload.cpu)) {
      await unlessMissing(writeFile(join(refuge, 'cgroup.procs'), String(pid), { flag: 'r+' }));
    }
  }
}
