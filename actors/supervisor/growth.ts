import type { SandboxActor } from '../runtime/actor.js';
import type { Context } from '../runtime/context.js';
import { measureAll } from './measure.js';

/** Older sandboxes that are measured in one round. */
const SAMPLE = 8;
/** The weight of one round in the running mean. */
const WEIGHT = 0.25;

/** What admission sets aside for sandboxes that have just been admitted and have not grown yet. */
export class Growth {
  /** In the order of admission, with its time. */
  private readonly young = new Map<SandboxActor, number>();
  private meanMb = 0;
  private walk: Iterator<SandboxActor> | null = null;

  constructor(
    private readonly context: Context,
    private readonly actors: ReadonlyMap<string, SandboxActor>,
  ) {}

  get count(): number {
    return this.young.size;
  }

  get eachMb(): number {
    return Math.max(this.context.settings.growthMbMin, Math.round(this.meanMb));
  }

  add(actor: SandboxActor): void {
    this.young.set(actor, this.context.clock.monotonicMs());
  }

  remove(actor: SandboxActor): void {
    this.young.delete(actor);
  }

  /** Lets the young grow up, and learns from a few of the older ones what that means on this node. */
  async round(): Promise<void> {
    const grownBeforeMs = this.context.clock.monotonicMs() - this.context.settings.growthMs;
    for (const [actor, atMs] of this.young) {
      if (atMs > grownBeforeMs) break;
      this.young.delete(actor);
    }
    const sample: SandboxActor[] = [];
    this.walk ??= this.actors.values();
    while (this.walk && sample.length < SAMPLE) {
      const next = this.walk.next();
      if (next.done) this.walk = null;
      else if (next.value.guest && !this.young.has(next.value)) sample.push(next.value);
    }
    const measured = await measureAll(sample);
    const sumMb = measured.reduce((sum, { use }) => sum + use.memoryMb + use.swapMb, 0);
    if (measured.length > 0 || this.actors.size === this.young.size) {
      this.meanMb += WEIGHT * (sumMb / Math.max(1, measured.length) - this.meanMb);
    }
  }
}
