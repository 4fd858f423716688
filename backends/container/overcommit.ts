// Freezes sandboxes, takes their memory and brings it back, and measures them.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setImmediate as nextTurn } from 'node:timers/promises';
import pLimit from 'p-limit';
import type { Host } from '../../actors/ports/backend.js';
import type { Logger } from '../../actors/ports/world.js';
import { failure } from '../../actors/protocol/errors.js';
import type { Reclaimable } from '../../actors/protocol/events.js';
import type { Use } from '../../actors/protocol/info.js';
import type { ConnectedGuest } from '../guest/index.js';
import { lostError } from '../guest/link.js';
import type { Instruction } from '../host/launcher.js';
import { MiB, readMemoryUse, toMb } from '../host/memory-use.js';
import { prefetchInstruction, reclaimInstruction, swapSetting } from '../host/paging.js';
import type { SandboxCgroups } from '../host/sandbox-cgroups.js';
import { isErrno } from '../host/tools.js';

/** A few keep a disk busy. Waking has a queue of its own, so it never waits behind a pause of thousands. */
const RECLAIMS_AT_ONCE = 4;
const PREFETCHES_AT_ONCE = 4;
/** How long work on many sandboxes may keep the event loop. */
const SLICE_MS = 2;

export interface Resident {
  readonly guest: ConnectedGuest;
  readonly cgroups: SandboxCgroups;
  readonly memoryMb: number;
}

export interface OvercommitPorts {
  readonly version: 1 | 2;
  readonly swapAccounted: boolean;
  readonly host: Host;
  readonly logger: Logger;
  /** The sandboxes that are connected. */
  readonly residents: ReadonlyMap<string, Resident>;
  /** In a child of the launcher, so neither the event loop nor its four threads wait for a disk. */
  run(instructions: readonly Instruction[]): Promise<unknown>;
}

async function mapInSlices<T, R>(items: Iterable<T>, work: (item: T) => R): Promise<R[]> {
  const results: R[] = [];
  let sliceEndMs = performance.now() + SLICE_MS;
  for (const item of items) {
    results.push(work(item));
    if (performance.now() < sliceEndMs) continue;
    await nextTurn();
    sliceEndMs = performance.now() + SLICE_MS;
  }
  return results;
}

export class Overcommit {
  readonly #reclaiming = pLimit(RECLAIMS_AT_ONCE);
  readonly #prefetching = pLimit(PREFETCHES_AT_ONCE);
  /** Those whose swap is open or closed for a reclaim that is under way. */
  readonly #beingReclaimed = new Set<Resident>();
  #nodeNeedsSwap = false;

  constructor(private readonly ports: OvercommitPorts) {}

  async freeze(id: string): Promise<void> {
    const { guest, cgroups } = this.#resident(id);
    if (cgroups.freezer.state === null) {
      throw failure(
        'unsupported',
        'This node has no cgroup freezer, so it cannot pause. Run "rollbox doctor".',
      );
    }
    await guest.setClock('stopped');
    await cgroups.freezer.freeze();
  }

  /** The clocks start last, and whatever the freezer says: a daemon may have died between the two. */
  async thaw(id: string, prefetch: boolean): Promise<void> {
    const { guest, cgroups } = this.#resident(id);
    if (cgroups.freezer.isOn) {
      if (prefetch) await this.#prefetch(id, cgroups.workload.memory);
      await cgroups.freezer.thaw();
    }
    await guest.setClock('running');
  }

  reclaim(id: string, asked: Reclaimable): Promise<number> {
    const { version, residents } = this.ports;
    return this.#reclaiming(async () => {
      const resident = residents.get(id);
      const before = resident && readMemoryUse(version, resident.cgroups.workload.memory);
      if (!before) return 0;
      const folder = resident.cgroups.workload.memory;
      // The guest hears first, since a step may begin meanwhile. If it is gone, its own connection reports that.
      const takenMb = Math.ceil((before.cache + (asked === 'memory' ? before.held : 0)) / MiB);
      resident.guest.noteTaken(takenMb);
      this.#beingReclaimed.add(resident);
      try {
        this.#setSwap(resident, asked === 'memory');
        await this.ports.run([reclaimInstruction(version, folder, asked, before)]);
      } finally {
        this.#beingReclaimed.delete(resident);
        this.restoreSwap(resident);
      }
      const after = readMemoryUse(version, folder) ?? before;
      return Math.max(0, toMb(before.held + before.cache - after.held - after.cache));
    });
  }

  measure(ids: readonly string[], find: (id: string) => SandboxCgroups): Promise<(Use | null)[]> {
    return mapInSlices(ids, (id) => (this.ports.residents.get(id)?.cgroups ?? find(id)).use());
  }

  /** Under v2, opens or closes swap to every sandbox. Under v1 it is always open. */
  async setNodeNeedsSwap(needsSwap: boolean): Promise<void> {
    this.#nodeNeedsSwap = needsSwap;
    if (this.ports.version === 1) return;
    await mapInSlices(this.ports.residents.values(), (resident) => this.restoreSwap(resident));
  }

  /** For a sandbox that has just been connected too: an earlier daemon may have died in the middle of a reclaim. */
  restoreSwap(resident: Resident): void {
    if (this.#beingReclaimed.has(resident)) return;
    this.#setSwap(resident, this.ports.version === 1 || this.#nodeNeedsSwap);
  }

  #setSwap({ cgroups, memoryMb }: Resident, open: boolean): void {
    if (!this.ports.swapAccounted) return;
    const [file, value] = swapSetting(this.ports.version, open, memoryMb * MiB);
    try {
      writeFileSync(join(cgroups.workload.memory, file), String(value));
    } catch (error) {
      if (!isErrno(error, 'ENOENT', 'ENODEV')) throw error;
    }
  }

  /** Without room for it all, it would push out what it has just read. Failing costs only time. */
  async #prefetch(id: string, folder: string): Promise<void> {
    const { version, host, logger } = this.ports;
    const swapMb = (readMemoryUse(version, folder)?.swap ?? 0) / MiB;
    if (swapMb === 0) return;
    await this.#prefetching(async () => {
      if (swapMb <= host.measure().memoryAvailableMb) await this.ports.run([prefetchInstruction(folder)]);
    }).catch((err: unknown) => logger.warn({ err, id }, 'cannot prefetch; the sandbox wakes without'));
  }

  #resident(id: string): Resident {
    const resident = this.ports.residents.get(id);
    if (!resident) throw lostError('it is not on this node');
    return resident;
  }
}
