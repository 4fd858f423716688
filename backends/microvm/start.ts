// Makes a sandbox of a template: restores it with the sandbox's own disks, and has its init mount them.
import { linkSync } from 'node:fs';
import { basename, join } from 'node:path';
import type { Placement } from '../../actors/ports/backend.js';
import type { SandboxSpec } from '../../actors/protocol/options.js';
import { sharedMemoryMb } from '../container/oci-config.js';
import { SnapshotCounts } from '../container/snapshot-stack.js';
import { INIT_SOCKETS, InitClient } from '../guest/machine/init-client.js';
import { MiB } from '../host/memory-use.js';
import type { Machine } from '../host/qemu/machine.js';
import type { Grant, MachinePlan } from '../host/qemu/plan.js';
import type { Runner } from '../host/qemu/runner.js';
import { writeRecord } from '../host/records.js';
import { hexOf } from '../images/store.js';
import { DISK, type Disk, makeDisk } from './disk.js';
import { EMPTY_SLOT, SLOTS, hardwareArgs } from './hardware.js';
import { ORIGIN_FILE, limitsOf } from './memory/parts.js';
import { TEMPLATE_FILES, type Template } from './templates.js';
import type { UnpackedLayers } from './unpacked-layers.js';

const PERIOD_US = 100_000;
const MOUNT_MS_MAX = 600_000;

/** How each layer reaches the machine. */
interface Stack {
  readonly slots: Grant[];
  readonly disks: Grant[];
  /** Bottom to top, as the init knows them. */
  readonly words: string[];
}

export function diskGrant(digest: string, target: number): Grant {
  return { name: `layer${target}-${hexOf(digest).slice(0, 12)}`, access: 'read', path: null, layer: digest };
}

export function planOf(
  { hardware }: Pick<Template, 'hardware'>,
  { spec, gate }: Pick<Placement, 'spec' | 'gate'>,
  { slots, disks }: Omit<Stack, 'words'>,
  disk: Disk,
): MachinePlan {
  const layers = disks.map(({ name }) => name);
  return {
    ...{ accelerator: hardware.accelerator, cores: hardware.cores, memoryMb: hardware.memoryMb },
    args: [
      ...hardwareArgs(hardware, { memory: '/base/memory', slots: slots.length, layers, disk: disk.options }),
      // The state has this ROM, which `-kernel` brings. That would also keep a copy of the kernel in memory.
      ...['-option-rom', 'pvh.bin'],
    ],
    files: [
      { name: 'memory', access: 'base', path: 'memory' },
      { name: DISK, access: 'write', path: DISK },
      EMPTY_SLOT,
      ...slots,
      ...disks,
    ],
    sockets: INIT_SOCKETS,
    memory: { name: 'memory', sizeBytes: hardware.memoryMb * MiB },
    fileBytesMax: disk.sizeBytes,
    priority: spec.priority,
    gate,
  };
}

export function limitWords({ cpus, memoryMb, processesMax, diskMb }: SandboxSpec): number[] {
  const sharedKiB = Math.min(sharedMemoryMb(memoryMb), diskMb ?? Infinity) * 1024;
  return [Math.max(1000, Math.floor(cpus * PERIOD_US)), memoryMb, processesMax, sharedKiB];
}

export class Starter {
  readonly #snapshotCounts = new SnapshotCounts();

  /** With no `unpacked`, every layer is a disk. */
  constructor(
    private readonly runner: Runner,
    private readonly unpacked: UnpackedLayers | null,
  ) {}

  async start(
    { id, incarnation, spec, gate }: Placement,
    template: Template,
  ): Promise<{ machine: Machine; init: InitClient }> {
    const folder = this.runner.makeFolder(id);
    for (const name of TEMPLATE_FILES) linkSync(join(template.folder, name), join(folder, name));
    writeRecord(join(folder, ORIGIN_FILE), { template: basename(template.folder), limits: limitsOf(spec) });
    const { launcher, layers } = await this.runner.site.workshop();
    const digests = spec.image.layers;
    const snapshots = await layers.using(digests, (folders) =>
      this.#snapshotCounts.of(launcher, digests, folders),
    );
    const disk = await makeDisk(launcher, join(folder, DISK), spec.diskMb);
    const stack = this.#attach(digests, folder);
    const machine = await this.runner.start(id, incarnation, planOf(template, { spec, gate }, stack, disk), {
      state: 'state',
    });
    const init = new InitClient(machine);
    const timer = setTimeout(() => init.close(), MOUNT_MS_MAX);
    try {
      await Promise.all([
        init.reseed(),
        init.setTime(),
        init.ask('boot', ...limitWords(spec), snapshots, ...stack.words),
      ]);
      // The code that mounts will not run again.
      machine.shedTranslations();
      return { machine, init };
    } catch (error) {
      init.close();
      await machine.settled();
      throw machine.ending === null ? error : new Error(machine.ending);
    } finally {
      clearTimeout(timer);
    }
  }

  /** Lower layers are shared more widely, so they get the slots. */
  #attach(digests: readonly string[], folder: string): Stack {
    const stack: Stack = { slots: [], disks: [], words: [] };
    for (const digest of digests) {
      const name = `slot${stack.slots.length}`;
      const unpacked = stack.slots.length < SLOTS ? this.unpacked : null;
      if (unpacked?.link(digest, join(folder, name))) {
        stack.words.push(`p${stack.slots.length}`);
        stack.slots.push({ name, access: 'base', path: name });
        continue;
      }
      unpacked?.noteUse(digest);
      stack.words.push(`s${stack.disks.length}`);
      stack.disks.push(diskGrant(digest, stack.disks.length));
    }
    return stack;
  }
}
