// What one sandbox has been refused. Counts only grow, and a target keeps its place.
import { LIMITS } from '../../../actors/protocol/limits.js';
import { OTHER_TARGETS, type Refusal } from '../../../actors/protocol/network.js';
import type { Bounced } from './ruleset.js';

export function showEndpoint(host: string, port?: number): string {
  if (port === undefined) return host;
  return host.includes(':') ? `[${host}]:${port}` : `${host}:${port}`;
}

export class Tally {
  readonly #counts = new Map<string, number>();
  readonly #bounced = new Map<string, number>();
  total = 0;

  /** A workload chooses the names, so only printable ASCII is kept. */
  add(target: string, count = 1): void {
    const shown = target.replace(/[^ -~]/g, '?');
    const named = this.#counts.size - Number(this.#counts.has(OTHER_TARGETS));
    const key = this.#counts.has(shown) || named < LIMITS.refusedTargets ? shown : OTHER_TARGETS;
    this.#counts.set(key, (this.#counts.get(key) ?? 0) + count);
    this.total += count;
  }

  /** Takes nftables' counters as they are now. */
  merge(all: readonly Bounced[], nameAt: (address: string) => string | undefined): void {
    for (const { to, count } of all) {
      const key = JSON.stringify(to);
      const more = count - (this.#bounced.get(key) ?? 0);
      if (more <= 0) continue;
      this.#bounced.set(key, count);
      this.add(
        to ? `${to.protocol} ${showEndpoint(nameAt(to.address) ?? to.address, to.port)}` : OTHER_TARGETS,
        more,
      );
    }
  }

  get totals(): Refusal[] {
    return [...this.#counts].map(([target, count]) => ({ target, count }));
  }
}
