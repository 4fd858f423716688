// Something bounded on a node, which all projects draw on. A top-level project, with all below it, gets no more once it
// holds as much as is left, so alone it reaches half and there is room for the next. The root may use it all.
import type { Line } from '../cluster/fair-queue.js';
import { OWN } from './tree.js';

export class Commons {
  private used = 0;
  private readonly held = new Map<string, number>();

  constructor(
    private readonly max: number,
    private readonly refusal: () => Error,
  ) {}

  hasRoom([top = OWN]: Line, amount = 1): boolean {
    const left = this.max - this.used;
    return amount <= left && (top === OWN || (this.held.get(top) ?? 0) < left);
  }

  /** Throws the refusal. */
  take(line: Line, amount = 1): void {
    if (!this.hasRoom(line, amount)) throw this.refusal();
    this.add(line, amount);
  }

  /** For what cannot be refused, and with a negative amount for what is given back. */
  add([top = OWN]: Line, amount: number): void {
    const held = (this.held.get(top) ?? 0) + amount;
    this.used += amount;
    if (held > 0) this.held.set(top, held);
    else this.held.delete(top);
  }

  /** Holds one place while `work` runs. */
  async during<T>(line: Line, work: () => Promise<T>): Promise<T> {
    this.take(line);
    try {
      return await work();
    } finally {
      this.add(line, -1);
    }
  }
}
