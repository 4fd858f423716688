import { FairQueue, type Line } from './fair-queue.js';

/** Runs so many pieces of work at once. Of those that wait, projects take turns. */
export class Turns {
  private readonly waiting = new FairQueue<() => void>();

  constructor(private free: number) {}

  async run<T>(line: Line, work: () => Promise<T>): Promise<T> {
    if (this.free > 0) this.free--;
    else await new Promise<void>((begin) => this.waiting.push(line, begin));
    try {
      return await work();
    } finally {
      const next = this.waiting.shift();
      if (next) next();
      else this.free++;
    }
  }
}
