import { createHash } from 'node:crypto';
import type { Random } from '../../actors/ports/world.js';

const ID_LETTERS = 'abcdefghijklmnopqrstuvwxyz0123456789';
const idBytes = Buffer.alloc(20);

/** One seeded stream (sfc32). Each concern has its own, so that a draw in one does not shift another. */
export class Dice implements Random {
  private readonly state = new Int32Array(4);

  constructor(seed: number, concern: string) {
    const hash = createHash('sha256').update(`${seed}/${concern}`).digest();
    for (let word = 0; word < 4; word++) this.state[word] = hash.readInt32LE(word * 4);
  }

  fraction(): number {
    const { state } = this;
    const b = state[1]!;
    const c = state[2]!;
    const sum = (state[0]! + b + state[3]!) | 0;
    state[0] = b ^ (b >>> 9);
    state[1] = c + (c << 3);
    state[2] = ((c << 21) | (c >>> 11)) + sum;
    state[3]!++;
    return (sum >>> 0) / 2 ** 32;
  }

  id(): string {
    for (let at = 0; at < idBytes.length; at++) {
      idBytes[at] = ID_LETTERS.charCodeAt(this.fraction() * ID_LETTERS.length);
    }
    return idBytes.toString('latin1');
  }

  chance(probability: number): boolean {
    return probability > 0 && this.fraction() < probability;
  }

  between(low: number, high: number): number {
    return low + this.fraction() * (high - low);
  }

  /** Both ends are included. */
  integer(low: number, high: number): number {
    return Math.floor(this.between(low, high + 1));
  }

  /** Each order of magnitude between the two is as likely as another. */
  spread(low: number, high: number): number {
    return low * (high / low) ** this.fraction();
  }

  logNormal(median: number, sigma: number): number {
    const normal = Math.sqrt(-2 * Math.log(1 - this.fraction())) * Math.cos(2 * Math.PI * this.fraction());
    return median * Math.exp(sigma * normal);
  }

  pick<T>(choices: readonly T[]): T {
    return choices[Math.floor(this.fraction() * choices.length)]!;
  }
}
