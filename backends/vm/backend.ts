// The backend port, on QEMU machines that boot a disk through their firmware.
import { existsSync } from 'node:fs';
import type { Backend, Placement } from '../../actors/ports/backend.js';
import type { ResolvedImage } from '../../actors/protocol/options.js';
import { MachineBackend, STARTS_AT_ONCE, type MachineOptions } from '../guest/machine/backend.js';
import { InitClient } from '../guest/machine/init-client.js';
import { type MachineGuest, connectMachineGuest } from '../guest/machine/machine-guest.js';
import { snapshotFiles } from '../guest/machine/snapshot.js';
import { FirstUse, type Say } from '../host/qemu/first-use.js';
import type { Machine } from '../host/qemu/machine.js';
import type { Toolkit } from '../host/qemu/toolkit.js';
import { turns } from '../host/qemu/turns.js';
import { diskOf, isDisk } from '../images/disk-image.js';
import { resolverOf } from '../images/resolver.js';
import { watchAgent } from './agent-watch.js';
import { hasGuest } from './hardware.js';
import { InputLedger } from './input-ledger.js';
import { type Kit, openKit } from './kit.js';
import { discardSnapshot, overranDisk, snapshotOwnDisk } from './own-disk.js';
import { type Started, Starter } from './start.js';
import { type SystemDisk, ensureSystemDisk } from './system-disk.js';
import { VmGuest } from './vm-guest.js';

/** A boot that takes longer is stuck or is best-effort, and must keep no other waiting. */
const TURN_MS = 60_000;

export class VmBackend extends MachineBackend<VmGuest> {
  readonly resolve: Backend['resolve'];
  readonly kit: FirstUse<Kit>;
  #systemDisk = this.#newSystemDisk();
  readonly #starter = new Starter(this.runner);
  readonly #inTurn = turns(STARTS_AT_ONCE, TURN_MS);

  constructor({ site, install }: MachineOptions) {
    super('vm', site);
    this.kit = new FirstUse(async (say) => {
      await install?.(say);
      return openKit(site, say);
    });
    this.resolve = resolverOf(site.store, { bootsDisks: true });
  }

  override async crashOf(id: string): Promise<string | null> {
    const machine = this.guests.get(id)?.machine;
    return (await super.crashOf(id)) ?? (machine ? overranDisk(machine) : null);
  }

  async snapshot(id: string, image: ResolvedImage, signal?: AbortSignal): Promise<ResolvedImage> {
    const { machine, inside } = this.guestOf(id);
    if (!isDisk(image)) return snapshotFiles(inside!, image, signal);
    const atRest = async (copy: () => Promise<unknown>): Promise<unknown> => {
      try {
        await inside?.freeze();
        await inside?.ask('sync');
        return await copy();
      } finally {
        await inside?.thaw();
      }
    };
    return snapshotOwnDisk(machine, image, atRest, signal);
  }

  /** Builds it if need be, also if someone has emptied the cache. */
  systemDisk(say?: Say): Promise<SystemDisk> {
    const known = this.#systemDisk.value;
    if (known && !existsSync(known.path)) this.#systemDisk = this.#newSystemDisk();
    return this.#systemDisk.get(say);
  }

  protected readyToolkit(): Toolkit | undefined {
    return this.kit.value?.toolkit;
  }

  protected async start(placement: Placement, say: Say): Promise<VmGuest | null> {
    return this.#connect(placement, null, await this.#boot(placement, say));
  }

  protected didNotStart(cause: string): string {
    return `The VM did not start (${cause})`;
  }

  protected async rejoin(
    machine: Machine,
    placement: Placement,
    openSteps: readonly number[],
  ): Promise<VmGuest | null> {
    await discardSnapshot(machine.berth.folder);
    const init = hasGuest(machine.record.plan) ? new InitClient(machine) : null;
    // First, as the agent may have gone while no daemon ran.
    if (init) watchAgent(machine, init);
    const guest = await this.#connect(placement, openSteps, { machine, init });
    // An earlier daemon may have left it standing still.
    if (machine.state === 'running') init?.setTime().catch(() => {});
    return guest;
  }

  protected insideOf(guest: VmGuest): MachineGuest | null {
    return guest.inside;
  }

  #newSystemDisk(): FirstUse<SystemDisk> {
    return new FirstUse(async (say) => ensureSystemDisk(this.runner.site, await this.kit.get(say), say));
  }

  async #boot(placement: Placement, say: Say): Promise<Started> {
    const { image } = placement.spec;
    const traits = diskOf(image);
    const kit = await this.kit.get(say);
    // A user's disk may take minutes, and must not keep others waiting for a turn.
    if (traits) return this.#starter.onOwnDisk(placement, kit, traits);
    const disk = await this.systemDisk(say);
    await this.mount(image.layers);
    return this.#inTurn(() => this.#starter.onSystemDisk(placement, kit, disk));
  }

  async #connect(
    placement: Placement,
    openSteps: readonly number[] | null,
    { machine, init }: Started,
  ): Promise<VmGuest | null> {
    const ledger = await InputLedger.open(machine.berth.folder, openSteps ?? []);
    let inside: MachineGuest | null = null;
    if (init) {
      try {
        inside = await connectMachineGuest({ machine, init, placement, openSteps });
      } finally {
        if (!inside) init.close();
      }
      if (!inside) return null;
    } else {
      if (machine.ending !== null) return null;
      machine.once('ended', placement.onGone);
    }
    const guest = new VmGuest(machine, inside, ledger);
    this.guests.set(placement.id, guest);
    this.runner.requireOpen();
    return guest;
  }
}
