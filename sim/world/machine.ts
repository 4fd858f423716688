import type { DiskMeasure, Host, HostMeasure } from '../../actors/ports/backend.js';
import type { Box } from './box.js';
import { SimCatalog } from './catalog.js';
import type { Ledger } from './ledger.js';
import { Memory } from './memory.js';
import { Site } from './process.js';
import type { SimWorld } from './world.js';

export interface Hardware {
  readonly cpus: number;
  readonly memoryMb: number;
  readonly swapMb?: number;
  /** What an idle sandbox really uses, whatever it asks for. */
  readonly sandboxCpus: number;
  readonly sandboxMemoryMb: number;
}

export const DISK_MB = 1_000_000;

/** A node's computer: all that outlives its daemon. */
export class Machine extends Site implements Host {
  readonly boxes = new Map<string, Box>();
  readonly memory: Memory;
  /** What scripts have made sandboxes write, by id. It is free again once the sandbox is destroyed. */
  readonly written = new Map<string, { readonly sizeMb: number; readonly atMs: number }>();
  catalog = new SimCatalog();
  boots = 1;
  private creatingUntilMs = 0;

  constructor(
    name: string,
    readonly world: SimWorld,
    readonly hardware: Hardware,
    readonly ledger: Ledger,
  ) {
    super(name);
    this.memory = new Memory(this, hardware.memoryMb, hardware.swapMb ?? 0);
  }

  disk(): DiskMeasure {
    let freeMb = DISK_MB;
    for (const [id, { sizeMb }] of this.written) if (this.boxes.has(id)) freeMb -= sizeMb;
    return { totalMb: DISK_MB, freeMb, inodesTotal: 0, inodesFree: 0, exhaustions: 0 };
  }

  measure(): HostMeasure {
    const { memory } = this;
    const { cpus, sandboxCpus } = this.hardware;
    return {
      cpus,
      load: (this.boxes.size * sandboxCpus) / cpus,
      memoryTotalMb: memory.totalMb,
      memoryAvailableMb: memory.availableMb,
      swapTotalMb: memory.swapTotalMb,
      swapFreeMb: memory.swapFreeMb,
    };
  }

  /** How long a creation waits for those before it. */
  queueCreation(): number {
    const { nowMs, costs } = this.world;
    const startMs = Math.max(nowMs, this.creatingUntilMs);
    this.creatingUntilMs = startMs + costs.createBusyMs;
    return startMs - nowMs;
  }

  kill(box: Box): void {
    if (!box.alive) return;
    this.ledger.died(box);
    box.end();
    const { guest } = box;
    guest?.process.enter(this.world.delayMs(this.world.costs.guestHopMs), () =>
      guest.onGone('it was killed'),
    );
  }

  /** Every sandbox dies, and leaves its files behind. */
  losePower(): void {
    this.boots++;
    for (const box of this.boxes.values()) this.kill(box);
  }
}
