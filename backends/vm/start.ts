// Boots a sandbox's machine, and waits for the guest in it if there is to be one.
import { linkSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import type { Placement } from '../../actors/ports/backend.js';
import { messageOf } from '../../actors/protocol/errors.js';
import type { SandboxSpec } from '../../actors/protocol/options.js';
import { SnapshotCounts } from '../container/snapshot-stack.js';
import { InitClient } from '../guest/machine/init-client.js';
import type { Machine } from '../host/qemu/machine.js';
import type { Grant } from '../host/qemu/plan.js';
import type { Runner } from '../host/qemu/runner.js';
import { CONSOLE } from '../host/qemu/stops.js';
import type { DiskTraits } from '../images/disk-image.js';
import { DISK, makeDisk } from '../microvm/disk.js';
import { layerArgs } from '../microvm/hardware.js';
import { limitWords } from '../microvm/start.js';
import { isAgentListening, watchAgent } from './agent-watch.js';
import { type Fittings, STOP_ON_ERROR, makeDeviceFiles, planOf } from './hardware.js';
import type { Kit } from './kit.js';
import { fitOwnDisk } from './own-disk.js';
import { Patience } from './patience.js';
import { PARTITIONS, type SystemDisk } from './system-disk.js';

/** Both are of the machine's own time. */
const BOOT_MS_MAX = 600_000;
const SYSTEMD_MS_MAX = 120_000;
const LOOK_MS = 100;
const SYSTEM = 'system';

/** The machine was sound until systemd was to take it over. */
class SystemFailure extends Error {}

export interface Started {
  readonly machine: Machine;
  /** Null for a disk without the guest. */
  readonly init: InitClient | null;
}

async function waitFor(
  { isWanted }: Placement,
  machine: Machine,
  what: string,
  limitMs: number,
  isThere: () => Promise<boolean>,
): Promise<void> {
  for (const patience = new Patience(machine); !(await isThere()); await delay(LOOK_MS)) {
    if (machine.ending !== null) throw new Error(machine.ending);
    if (isWanted?.() === false) throw new Error('it was stopped');
    if (patience.spentMs() > limitMs) throw new Error(`${what} within ${limitMs / 1000} s`);
  }
}

/** Has `prepare` set the sandbox up, once the agent listens. */
async function withAgent(
  placement: Placement,
  machine: Machine,
  prepare: (init: InitClient) => Promise<unknown>,
): Promise<Started> {
  const init = new InitClient(machine);
  try {
    await waitFor(placement, machine, 'its system did not start the Rollbox guest', BOOT_MS_MAX, () =>
      isAgentListening(machine),
    );
    watchAgent(machine, init);
    await init.untilListening();
    await Promise.all([init.reseed(), init.setTime()]);
    await prepare(init);
    return { machine, init };
  } catch (error) {
    init.close();
    await machine.settled();
    throw machine.ending === null || error instanceof SystemFailure ? error : new Error(machine.ending);
  }
}

/** `layers` are those that the system disk has no copy of. */
async function fitSystemDisk(
  runner: Runner,
  folder: string,
  { diskMb }: SandboxSpec,
  layers: readonly string[],
): Promise<Fittings> {
  const disk = await makeDisk((await runner.site.workshop()).launcher, join(folder, DISK), diskMb);
  const grants = layers.map((layer, index): Grant => ({
    name: `layer${index}`,
    access: 'read',
    path: null,
    layer,
  }));
  const system = `format=raw,readonly=on,file.filename=/vm/${SYSTEM},file.locking=off`;
  return {
    args: [
      // The kernel's messages go to a second port, so that the first shows only its shell.
      ...['-chardev', `ringbuf,id=${CONSOLE},size=64K`, '-serial', `chardev:${CONSOLE}`],
      // Debian's cloud kernel has no USB.
      ...['-device', 'virtio-tablet-pci', '-machine', 'sata=off'],
      ...['-drive', `if=none,id=${DISK},${disk.options},discard=unmap,${STOP_ON_ERROR}`],
      ...['-device', `virtio-blk-pci,drive=${DISK},num-queues=1`],
      ...['-drive', `if=none,id=${SYSTEM},${system},${STOP_ON_ERROR}`],
      ...['-device', `virtio-blk-pci,drive=${SYSTEM},num-queues=1,bootindex=0`],
      ...(layers.length > 0 ? ['-device', 'virtio-scsi-pci,num_queues=1,hotplug=off'] : []),
      ...grants.flatMap(({ name }, target) => layerArgs(name, target)),
    ],
    files: [
      { name: DISK, access: 'write', path: DISK },
      { name: SYSTEM, access: 'read', path: SYSTEM },
      ...grants,
    ],
    fileBytesMax: disk.sizeBytes,
    hasGuest: true,
  };
}

export class Starter {
  readonly #snapshotCounts = new SnapshotCounts();

  constructor(private readonly runner: Runner) {}

  async onOwnDisk(placement: Placement, kit: Kit, traits: DiskTraits): Promise<Started> {
    const { spec } = placement;
    const machine = await this.#boot(placement, kit, (folder) =>
      fitOwnDisk(this.runner.site, folder, spec, traits),
    );
    if (!traits.guest) return { machine, init: null };
    // A system may restart during its first boot.
    await machine.qmp.call('set-action', { reboot: 'reset' });
    return withAgent(placement, machine, async (init) => {
      await machine.qmp.call('set-action', { reboot: 'shutdown' });
      await init.ask('limits', ...limitWords(spec).slice(0, 3));
    });
  }

  /** An image that is built on "base" gets systemd's files right above that, and so becomes the system's root. */
  async onSystemDisk(placement: Placement, kit: Kit, disk: SystemDisk): Promise<Started> {
    const { layers } = placement.spec.image;
    if (layers[0] !== disk.debian) return this.#withSystemd(placement, kit, disk, 'apart');
    try {
      return await this.#withSystemd(placement, kit, disk, 'own');
    } catch (err) {
      // A workload could otherwise make its children fail to start, and have the platform blamed.
      if (!(err instanceof SystemFailure) || layers.length === 1) throw err;
      this.runner.site.logger.warn({ err, id: placement.id }, "an image's files cannot start systemd");
      await this.runner.destroy(placement.id);
      return this.#withSystemd(placement, kit, disk, 'apart');
    }
  }

  async #withSystemd(
    placement: Placement,
    kit: Kit,
    disk: SystemDisk,
    root: 'own' | 'apart',
  ): Promise<Started> {
    const { spec } = placement;
    const digests = spec.image.layers;
    const isOnBase = digests[0] === disk.debian;
    const attached = isOnBase ? digests.slice(1) : digests;
    const { launcher, layers } = await this.runner.site.workshop();
    const snapshots = await layers.using(attached, (folders) =>
      this.#snapshotCounts.of(launcher, attached, folders),
    );
    const machine = await this.#boot(placement, kit, (folder) => {
      linkSync(disk.path, join(folder, SYSTEM));
      return fitSystemDisk(this.runner, folder, spec, attached);
    });
    const partitions = [PARTITIONS.debian, PARTITIONS.systemd];
    const stack = [...(isOnBase ? partitions : []), ...attached.map((_, target) => `s${target}`)];
    return withAgent(placement, machine, async (init) => {
      await init.ask('boot', ...limitWords(spec), snapshots, ...stack);
      if (spec.network) await init.ask('network');
      const isUp = (): Promise<boolean> =>
        init.ask('system-up').then(
          () => true,
          () => false,
        );
      try {
        await init.ask('system', ...partitions, root);
        await waitFor(placement, machine, 'systemd did not start its consoles', SYSTEMD_MS_MAX, isUp);
      } catch (error) {
        await machine.settled();
        const isOurs =
          placement.isWanted?.() === false || (machine.ending !== null && machine.record.crash === null);
        throw isOurs ? error : new SystemFailure(machine.ending ?? messageOf(error));
      }
    });
  }

  async #boot(
    { id, incarnation, spec, isWanted, gate }: Placement,
    kit: Kit,
    fit: (folder: string) => Promise<Fittings>,
  ): Promise<Machine> {
    if (isWanted?.() === false) throw new Error('it was stopped');
    const folder = this.runner.makeFolder(id);
    await makeDeviceFiles((await this.runner.site.workshop()).launcher, folder);
    return this.runner.start(id, incarnation, planOf(kit, { spec, gate }, await fit(folder)));
  }
}
