// A node's virtual machines of one kind. It knows nothing of what runs in them.
import { existsSync, mkdirSync, chmodSync } from 'node:fs';
import { join } from 'node:path';
import { setImmediate as nextTurn } from 'node:timers/promises';
import type { DiskUse } from '../../../actors/ports/backend.js';
import { failure } from '../../../actors/protocol/errors.js';
import type { Use } from '../../../actors/protocol/info.js';
import type { Priority } from '../../../actors/protocol/options.js';
import { lostError } from '../../guest/link.js';
import { readRecord } from '../records.js';
import { SandboxCgroups } from '../sandbox-cgroups.js';
import { type MachineKind, machineFolder, machineIds } from './folders.js';
import type { Saved } from './launch.js';
import { Machine } from './machine.js';
import { OUTLET } from './migration.js';
import { type MachinePlan, type MachineRecord, RECORD_FILE, machineRecord } from './plan.js';
import type { MachineSite } from './qemu-process.js';
import type { Toolkit } from './toolkit.js';
import { diskUseOf } from './use.js';

const MEASURED_AT_ONCE = 16;
const NOTHING: Use = { memoryMb: 0, cacheMb: 0, swapMb: 0, cpuMs: 0 };

export class Runner {
  readonly #machines = new Map<string, Machine>();
  #closed = false;

  /** `toolkit` is called only once there is a machine to run. */
  constructor(
    readonly site: MachineSite,
    readonly kind: MachineKind,
    private readonly toolkit: () => Promise<Toolkit>,
  ) {}

  folderOf(id: string): string {
    return machineFolder(this.site.home, this.kind, id);
  }

  /** Comes before `start`, for the caller to put the plan's files in. From here on `list` has the id. */
  makeFolder(id: string): string {
    const folder = this.folderOf(id);
    mkdirSync(join(folder, OUTLET), { recursive: true, mode: 0o700 });
    chmodSync(join(folder, OUTLET), 0o711);
    return folder;
  }

  /** Boots the machine, or has it go on `from` a saved state. After a failure, the caller calls `destroy`. */
  async start(
    id: string,
    incarnation: number,
    plan: MachinePlan,
    from: Saved | null = null,
  ): Promise<Machine> {
    const machine = await this.#keep(id, { incarnation, plan, crash: null, pastCpuMs: 0 });
    await machine.start(from);
    return machine;
  }

  /** Whether there is a record of that incarnation. */
  async has(id: string, incarnation: number): Promise<boolean> {
    return (await this.#recordOf(id))?.incarnation === incarnation;
  }

  /** A machine that is running or saved. Null if it is gone or is another incarnation. Close its sockets first. */
  async adopt(id: string, incarnation: number): Promise<Machine | null> {
    if (!(await this.has(id, incarnation))) return null;
    await this.#release(id);
    const machine = await this.#keep(id, (await this.#recordOf(id))!);
    await machine.attach();
    return machine.state === 'over' ? null : machine;
  }

  /** Throws `lost` if it is not here. */
  machine(id: string): Machine {
    this.requireOpen();
    const machine = this.#machines.get(id);
    if (!machine) throw lostError('it is not on this node');
    return machine;
  }

  async crashOf(id: string): Promise<string | null> {
    const machine = this.#machines.get(id);
    await machine?.settled();
    return (machine?.record ?? (await this.#recordOf(id)))?.crash ?? null;
  }

  async destroy(id: string): Promise<void> {
    const folder = this.folderOf(id);
    if (!existsSync(folder)) return;
    // A launcher that died may have left a child which is yet to begin this machine. Replacing it kills those.
    await this.site.workshop();
    const released = this.#release(id);
    // The first kill ends whatever is being done to the machine, and the second what that had begun.
    await this.#cgroupsOf(id).remove();
    await released;
    await this.#cgroupsOf(id).remove();
    const { launcher } = await this.site.workshop();
    await launcher.run([['exec', 'rm', '-rf', '--one-file-system', '--', folder]]);
  }

  measure(ids: readonly string[]): Promise<(Use | null)[]> {
    return this.#each(ids, ({ berth, record }) => {
      const use = berth.cgroups.use() ?? NOTHING;
      return { ...use, cpuMs: use.cpuMs + record.pastCpuMs };
    });
  }

  measureDisk(ids: readonly string[]): Promise<(DiskUse | null)[]> {
    return this.#each(ids, ({ berth, record }) => {
      const written = record.plan.files.flatMap(({ access, path }) => (access === 'write' ? [path!] : []));
      return diskUseOf(berth.folder, written);
    });
  }

  list(): Promise<string[]> {
    return machineIds(this.site.home, this.kind);
  }

  /** Leaves the machines as they are, for a later daemon to adopt. */
  async close(): Promise<void> {
    this.#closed = true;
    await Promise.all([...this.#machines.keys()].map((id) => this.#release(id)));
  }

  /** A closed runner knows no machine, and must not call them lost for that. */
  requireOpen(): void {
    if (this.#closed) throw failure('unavailable', 'This node is shutting down. Try again.');
  }

  #recordOf(id: string): Promise<MachineRecord | null> {
    return readRecord(join(this.folderOf(id), RECORD_FILE), machineRecord);
  }

  #cgroupsOf(id: string, priority?: Priority): SandboxCgroups {
    return new SandboxCgroups(this.site.tree, id, priority, `${this.kind}-`);
  }

  async #keep(id: string, record: MachineRecord): Promise<Machine> {
    const toolkit = await this.toolkit();
    this.requireOpen();
    const cgroups = this.#cgroupsOf(id, record.plan.priority);
    const machine = new Machine({ site: this.site, toolkit, folder: this.folderOf(id), cgroups }, record);
    this.#machines.set(id, machine);
    return machine;
  }

  async #release(id: string): Promise<void> {
    const machine = this.#machines.get(id);
    this.#machines.delete(id);
    await machine?.release();
  }

  async #each<T>(ids: readonly string[], look: (machine: Machine) => T): Promise<(T | null)[]> {
    const results: (T | null)[] = [];
    for (const id of ids) {
      const machine = this.#machines.get(id);
      if (results.push(machine ? look(machine) : null) % MEASURED_AT_ONCE === 0) await nextTurn();
    }
    return results;
  }
}
