// One sandbox's part of the cgroup tree: its limits, its counters and its removal.
import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { SandboxSpec } from '../../actors/protocol/options.js';
import { type CgroupTree, childrenOf, joinFile, killProcesses, removeCgroup } from './cgroup-tree.js';
import { type Folders, counter, distinct, eachController } from './hierarchies.js';
import type { Instruction } from './launcher.js';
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
  /** Grows when the sandbox runs into its own limit, and only then. */
  readonly limitHits: number;
}

export function swapLimitFile(version: 1 | 2): string {
  return version === 1 ? 'memory.memsw.limit_in_bytes' : 'memory.swap.max';
}

export async function idsWithCgroups({ roots }: CgroupTree): Promise<string[]> {
  const parents = [join(roots.pids, 'guests'), ...distinct(roots).map((root) => join(root, 'workloads'))];
  const names = (await Promise.all(parents.map(childrenOf))).flat();
  return names.filter((name) => name.startsWith(PREFIX)).map((name) => name.slice(PREFIX.length));
}

export class SandboxCgroups {
  readonly #tree: CgroupTree;
  readonly #guest: string;
  readonly workload: Folders;

  constructor(tree: CgroupTree, id: string) {
    this.#tree = tree;
    this.#guest = join(tree.roots.pids, 'guests', PREFIX + id);
    this.workload = eachController((controller) => join(tree.roots[controller], 'workloads', PREFIX + id));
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
            [memory, 'memory.swappiness', 0],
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

  get joinFiles(): string[] {
    return distinct(this.workload).map((folder) => joinFile(this.#tree, folder));
  }

  get oomFile(): string {
    return join(this.workload.memory, this.#tree.version === 1 ? 'memory.oom_control' : 'memory.events');
  }

  get cpuFile(): string {
    return join(this.workload.cpuacct, this.#tree.version === 1 ? 'cpuacct.usage' : 'cpu.stat');
  }

  /** A hit comes before its kill, so reading the kills first never shows a kill without its hit. */
  async memoryCounts(): Promise<MemoryCounts> {
    const events = await readFile(this.oomFile, 'utf8');
    const kills = counter(events, 'oom_kill');
    if (this.#tree.version === 2) {
      return { kills, limitHits: counter(await readFile(this.oomFile, 'utf8'), 'oom') };
    }
    const [plain, withSwap] = await Promise.all(
      ['memory.failcnt', 'memory.memsw.failcnt'].map((file) =>
        unlessMissing(readFile(join(this.workload.memory, file), 'utf8')),
      ),
    );
    return { kills, limitHits: Number(plain) + Number(withSwap) };
  }

  /** Kills the sandbox. When this returns, none of its processes is running. */
  async remove(): Promise<void> {
    // The end of PID 1 ends its whole namespace.
    if (await killProcesses(this.#guest)) {
      // Dying takes CPU time too, and a thousand processes on a small quota would take minutes.
      const [file, unlimited] = this.#tree.version === 1 ? ['cpu.cfs_quota_us', '-1'] : ['cpu.max', 'max'];
      await unlessMissing(writeFile(join(this.workload.cpu, file), unlimited, { flag: 'r+' }));
    }
    for (const folder of [this.#guest, ...distinct(this.workload)]) await removeCgroup(folder);
  }
}
