// What the backend port is on any kind of QEMU machine. A kind adds how its machines start, and their snapshots.
import { availableParallelism } from 'node:os';
import type { Backend, DiskUse, Guest, Placement } from '../../../actors/ports/backend.js';
import { RollboxError, failure, hasCode, messageOf } from '../../../actors/protocol/errors.js';
import type { Reclaimable } from '../../../actors/protocol/events.js';
import type { Use } from '../../../actors/protocol/info.js';
import { FirstUse, type Say } from '../../host/qemu/first-use.js';
import type { Machine } from '../../host/qemu/machine.js';
import type { MachineSite } from '../../host/qemu/qemu-process.js';
import { Runner } from '../../host/qemu/runner.js';
import { type Toolkit, openToolkit } from '../../host/qemu/toolkit.js';
import { StartSlots } from '../../host/start-slots.js';
import { lostError } from '../link.js';
import type { MachineGuest } from './machine-guest.js';
import { MachineReclaimer } from './reclaim.js';

/** More at once only makes each slower. */
export const STARTS_AT_ONCE = Math.min(2 * availableParallelism(), 64);

export interface MachineOptions {
  readonly site: MachineSite;
  /** Installs the system's packages, on first use. */
  readonly install?: (say: Say) => Promise<void>;
}

type Held = Guest & Pick<MachineGuest, 'freeze' | 'thaw' | 'disconnect'>;

/** Does nothing, and needs nothing, until its first sandbox. */
export abstract class MachineBackend<G extends Held> implements Backend {
  abstract readonly resolve: Backend['resolve'];
  readonly runner: Runner;
  protected readonly guests = new Map<string, G>();
  readonly #mounting = new StartSlots(STARTS_AT_ONCE);
  readonly #reclaimer: MachineReclaimer;

  constructor(
    readonly kind: 'microvm' | 'vm',
    site: MachineSite,
  ) {
    const toolkit = new FirstUse(() => openToolkit(site));
    this.runner = new Runner(site, kind, async () => this.readyToolkit() ?? toolkit.get());
    this.#reclaimer = new MachineReclaimer(this.runner);
  }

  abstract snapshot(...request: Parameters<Backend['snapshot']>): ReturnType<Backend['snapshot']>;

  /** The toolkit, if a first creation has opened it. */
  protected abstract readyToolkit(): Toolkit | undefined;

  /** Starts a machine, and puts its guest in `guests`. Null if another guest answers. */
  protected abstract start(placement: Placement, say: Say): Promise<G | null>;

  protected abstract didNotStart(cause: string): string;

  /** As `start`, for a machine that an earlier daemon has left. */
  protected abstract rejoin(
    machine: Machine,
    placement: Placement,
    openSteps: readonly number[],
  ): Promise<G | null>;

  /** Null for a machine in which no guest of ours runs. */
  protected abstract insideOf(guest: G): MachineGuest | null;

  async create(placement: Placement): Promise<Guest> {
    try {
      const guest = await this.start(placement, (message) => placement.onProgress?.(message));
      if (!guest) throw new Error('another guest answered');
      return guest;
    } catch (error) {
      if (error instanceof RollboxError && !hasCode(error, 'lost')) throw error;
      throw failure('start-failed', this.didNotStart(messageOf(error)));
    }
  }

  async adopt(placement: Placement, openSteps: readonly number[]): Promise<Guest | null> {
    const { id, incarnation } = placement;
    if (!(await this.runner.has(id, incarnation))) return null;
    this.#disconnect(id, 'detach');
    const machine = await this.runner.adopt(id, incarnation);
    return machine && this.rejoin(machine, placement, openSteps);
  }

  crashOf(id: string): Promise<string | null> {
    return this.runner.crashOf(id);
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
    return this.#reclaimer.reclaim(id, this.#inside(id), what);
  }

  async measure(ids: readonly string[]): Promise<(Use | null)[]> {
    const uses = await this.runner.measure(ids);
    return Promise.all(
      uses.map(async (use, at) => use && (this.#inside(ids[at]!)?.idleness.split(use) ?? use)),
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
    for (const id of [...this.guests.keys()]) this.#disconnect(id, 'detach');
    await this.runner.close();
  }

  guestOf(id: string): G {
    this.runner.requireOpen();
    const guest = this.guests.get(id);
    if (!guest) throw lostError('it is not on this node');
    return guest;
  }

  /** Comes before a start's turn, so that a slow shared store keeps no other start waiting. */
  protected async mount(digests: readonly string[]): Promise<void> {
    const { layers } = await this.runner.site.workshop();
    await this.#mounting.run(layers.anyShared(digests), () => layers.using(digests, async () => {}));
  }

  #inside(id: string): MachineGuest | null {
    const guest = this.guests.get(id);
    return guest ? this.insideOf(guest) : null;
  }

  #disconnect(id: string, how: 'close' | 'detach'): void {
    this.guests.get(id)?.disconnect(how);
    this.guests.delete(id);
  }
}
