// Stacks snapshots so that a child sees what its parent saw.
//
// The layers at the top of an image that are snapshots were once writable layers, above the skeleton. They go there
// again, or the skeleton would hide a changed /etc/hosts.
import type { Instruction, Launcher } from '../host/launcher.js';
import { STAGE } from './stage.js';

const STACKS_KEPT = 256;

/** How many of the topmost of these mounted layers, given bottom to top, are snapshots. */
export async function countSnapshots(launcher: Launcher, layers: readonly string[]): Promise<number> {
  if (layers.length === 0) return 0;
  return Number(await launcher.run([['count-snapshots', layers.toReversed().join(':')]]));
}

/** Spares all but the first sandbox of an image the question. */
export class SnapshotCounts {
  readonly #counts = new Map<string, Promise<number>>();

  of(launcher: Launcher, digests: readonly string[], layers: readonly string[]): Promise<number> {
    const key = digests.join();
    let count = this.#counts.get(key);
    if (!count) {
      if (this.#counts.size >= STACKS_KEPT) this.#counts.clear();
      count = countSnapshots(launcher, layers);
      count.catch(() => this.#counts.delete(key));
      this.#counts.set(key, count);
    }
    return count;
  }
}

/** The value of the overlay's `lowerdir`. */
export function lowerFolders(layers: readonly string[], snapshots: number): string {
  return layers.toReversed().toSpliced(snapshots, 0, STAGE.skeleton).join(':');
}

/** Gives a new writable folder the mode, owner, time and attributes of the parent's root. */
export function inheritRoot(layers: readonly string[], snapshots: number, upper: string): Instruction[] {
  return snapshots > 0 ? [['copy-attributes', layers.at(-1)!, upper]] : [];
}
