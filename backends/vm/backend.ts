// The backend port, on QEMU machines that boot a disk through their firmware.
import { existsSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import type { Backend, DiskUse, Guest, Placement } from '../../actors/ports/backend.js';
import { RollboxError, failure, hasCode, messageOf } from '../../actors/protocol/errors.js';
import type { Reclaimable } from '../../actors/protocol/events.js';
import type { Use } from '../../actors/protocol/info.js';
import type { ResolvedImage } from '../../actors/protocol/options.js';
import { resolverOf } from '../container/resolver.js';
import { StartSlots } from '../container/start-slots.js';
import { lostError } from '../guest/link.js';
import { InitClient } from '../guest/machine/init-client.js';
import { type MachineGuest, connectMachineGuest } from '../guest/machine/machine-guest.js';
import { MachineReclaimer } from '../guest/machine/reclaim.js';
import { snapshotFiles } from '../guest/machine/snapshot.js';
import { FirstUse } from '../host/qemu/first-use.js';
import type { MachineSite } from '../host/qemu/qemu-process.js';
import { Runner } from '../host/qemu/runner.js';
import { openToolkit } from '../host/qemu/toolkit.js';
import { turns } from '../host/qemu/turns.js';
import { diskOf, isDisk } from '../images/disk-image.js';
import { watchAgent } from './agent-watch.js';
import { hasGuest } from './hardware.js';
import { InputLedger } from './input-ledger.js';
import { type Kit, type Say, openKit } from './kit.js';
import { discardSnapshot, overranDisk, snapshotOwnDisk } from './own-disk.js';
import { type Started, Starter } from './start.js';
import { type SystemDisk, ensureSystemDisk } from './system-disk.js';
import { VmGuest } from './vm-guest.js';

/** More at once only makes each slower. */
const BOOTS_AT_ONCE = Math.min(2 * availableParallelism(), 64);
/** A boot that takes longer is stuck or is best-effort, and must keep no other waiting. */
const TURN_MS = 60_000;

export interface VmOptions {
  readonly site: MachineSite;
  /** Installs the system's packages, on first use. */
  readonly install?: (say: Say) => Promise<void>;
}

/** Does nothing, and needs nothing, until its first sandbox. */
export class VmBackend implements Backend {
  readonly kind = 'vm';
  readonly resolve: Backend['resolve'];
  readonly runner: Runner;
  readonly kit: FirstUse<Kit>;
  #systemDisk = this.#newSystemDisk();
  readonly #starter: Starter;
  readonly #guests = new Map<string, VmGuest>();
  readonly #mounting = new StartSlots(BOOTS_AT_ONCE);
  readonly #inTurn = turns(BOOTS_AT_ONCE, TURN_MS);
  readonly #reclaimer: MachineReclaimer;

  constructor({ site, install }: VmOptions) {
    const toolkit = new FirstUse(() => openToolkit(site));
    this.kit = new FirstUse(async (say) => {
      await install?.(say);
      return openKit(site, say);
    });
    this.resolve = resolverOf(site.store, { bootsDisks: true });
    this.runner = new Runner(site, this.kind, async () => this.kit.value?.toolkit ?? toolkit.get());
    this.#reclaimer = new MachineReclaimer(this.runner);
    this.#starter = new Starter(this.runner);
  }

  async create(placement: Placement): Promise<Guest> {
    const say = (message: string): void => placement.onProgress?.(message);
    try {
      const guest = await this.#connect(placement, null, await this.#start(placement, say));
      if (!guest) throw new Error('another guest answered');
      return guest;
    } catch (error) {
      if (error instanceof RollboxError && !hasCode(error, 'lost')) throw error;
      throw failure('start-failed', `The VM did not start (${messageOf(error)})`);
    }
  }

  async adopt(placement: Placement, openSteps: readonly number[]): Promise<Guest | null> {
    const { id, incarnation } = placement;
    if (!(await this.runner.has(id, incarnation))) return null;
    this.#disconnect(id, 'detach');
    const machine = await this.runner.adopt(id, incarnation);
    if (!machine) return null;
    await discardSnapshot(machine.berth.folder);
    const init = hasGuest(machine.record.plan) ? new InitClient(machine) : null;
    // First, as the agent may have gone while no daemon ran.
    if (init) watchAgent(machine, init);
    const guest = await this.#connect(placement, openSteps, { machine, init });
    // An earlier daemon may have left it standing still.
    if (machine.state === 'running') init?.setTime().catch(() => {});
    return guest;
  }

  async crashOf(id: string): Promise<string | null> {
    const machine = this.#guests.get(id)?.machine;
    return (await this.runner.crashOf(id)) ?? (machine ? overranDisk(machine) : null);
  }

  destroy(id: string): Promise<void> {
    this.#disconnect(id, 'close');
    return this.runner.destroy(id);
  }

  async freeze(id: string): Promise<void> {
    await this.guestOf(id).freeze();
  }

  async thaw(id: string): Promise<void> {
    await this.guestOf(id).thaw();
  }

  reclaim(id: string, what: Reclaimable): Promise<number> {
    return this.#reclaimer.reclaim(id, this.#guests.get(id)?.inside, what);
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

  async measure(ids: readonly string[]): Promise<(Use | null)[]> {
    const uses = await this.runner.measure(ids);
    return Promise.all(
      uses.map(async (use, at) => use && (this.#guests.get(ids[at]!)?.inside?.idleness.split(use) ?? use)),
    );
  }

  measureDisk(ids: readonly string[]): Promise<(DiskUse | null)[]> {
    return this.runner.measureDisk(ids);
  }

  list(): Promise<string[]> {
    return this.runner.list();
  }

  /** Leaves the sandboxes as they are, for a later daemon to adopt. */
  async close(): Promise<void> {
    for (const id of [...this.#guests.keys()]) this.#disconnect(id, 'detach');
    await this.runner.close();
  }

  guestOf(id: string): VmGuest {
    this.runner.requireOpen();
    const guest = this.#guests.get(id);
    if (!guest) throw lostError('it is not on this node');
    return guest;
  }

  /** Builds it if need be, also if someone has emptied the cache. */
  systemDisk(say?: Say): Promise<SystemDisk> {
    const known = this.#systemDisk.value;
    if (known && !existsSync(known.path)) this.#systemDisk = this.#newSystemDisk();
    return this.#systemDisk.get(say);
  }

  #newSystemDisk(): FirstUse<SystemDisk> {
    return new FirstUse(async (say) => ensureSystemDisk(this.runner.site, await this.kit.get(say), say));
  }

  async #start(placement: Placement, say: Say): Promise<Started> {
    const { image } = placement.spec;
    const traits = diskOf(image);
    const kit = await this.kit.get(say);
    // A user's disk may take minutes, and must not keep others waiting for a turn.
    if (traits) return this.#starter.onOwnDisk(placement, kit, traits);
    const disk = await this.systemDisk(say);
    // Nor must a shared store.
    const { layers } = await this.runner.site.workshop();
    await this.#mounting.run(layers.anyShared(image.layers), () =>
      layers.using(image.layers, async () => {}),
    );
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
    this.#guests.set(placement.id, guest);
    this.runner.requireOpen();
    return guest;
  }

  #disconnect(id: string, how: 'close' | 'detach'): void {
    this.#guests.get(id)?.disconnect(how);
    this.#guests.delete(id);
  }
}
