import type { Host, HostMeasure } from '../../actors/ports/backend.js';
import type { Box } from './box.js';
import { SimCatalog } from './catalog.js';
import type { Ledger } from './ledger.js';
import { Site } from './process.js';
import type { SimWorld } from './world.js';

export interface Hardware {
  readonly cpus: number;
  readonly memoryMb: number;
  /** What one sandbox really uses, whatever it asks for. */
  readonly sandboxCpus: number;
  readonly sandboxMemoryMb: number;
}

/** A node's computer: all that outlives its daemon. */
export class Machine extends Site implements Host {
  readonly boxes = new Map<string, Box>();
  catalog = new SimCatalog();
  boots = 1;
  private creatingUntilMs = 0;

  constructor(
    name: string,
    readonly world: SimWorld,
    private readonly hardware: Hardware,
    readonly ledger: Ledger,
  ) {
    super(name);
  }

  measure(): HostMeasure {
    const { cpus, memoryMb, sandboxCpus, sandboxMemoryMb } = this.hardware;
    return {
      cpus,
      load: (this.boxes.size * sandboxCpus) / cpus,
      memoryTotalMb: memoryMb,
      memoryAvailableMb: Math.max(0, memoryMb - this.boxes.size * sandboxMemoryMb),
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
