import type { Random } from '../ports/world.js';
import type { NodeReport } from '../protocol/info.js';

const CHOICES = 3;
const DRAWS_MAX = 4 * CHOICES;

/** Lower is better. `unreported` counts the creations that were sent there since the report. */
export function burdenOf(report: NodeReport, unreported: number): number {
  const places = (report.sandboxes + unreported) / report.sandboxesMax;
  const memory = 1 - report.memoryAvailableMb / report.memoryTotalMb;
  const starting = (report.starting + unreported) / report.startingMax;
  return places + (memory + starting + Math.min(report.load, 4) / 4) / 4;
}

/**
 * The least burdened of a few random candidates. `burden` gives null for one that cannot be chosen. Only when few
 * can is every candidate looked at, so the cost does not grow with the cluster.
 */
export function chooseAmong(
  count: number,
  burden: (index: number) => number | null,
  random: Random,
): number | null {
  let best: number | null = null;
  let least = Infinity;
  let found = 0;
  const consider = (index: number): void => {
    const value = burden(index);
    if (value === null) return;
    found++;
    if (best === null || value < least) [best, least] = [index, value];
  };
  for (let draws = 0; count > CHOICES && draws < DRAWS_MAX && found < CHOICES; draws++) {
    consider(Math.floor(random.fraction() * count));
  }
  if (found === 0) for (let index = 0; index < count; index++) consider(index);
  return best;
}
