// How often each task passed. Only what was scored counts: an error says nothing about the model.
import { table } from '../../print.js';
import type { Status } from '../rollout.js';

type Counts = Record<Status, number>;

function rateOf({ passed, failed }: Counts): number | null {
  return passed + failed > 0 ? passed / (passed + failed) : null;
}

function showRate(counts: Counts): string {
  const rate = rateOf(counts);
  return rate === null ? '-' : `${(100 * rate).toFixed(1)}%`;
}

export class PassRates {
  private readonly total: Counts = { passed: 0, failed: 0, done: 0, error: 0 };
  private readonly groups = new Map<string, Counts>();

  /** The tasks that the model drives, in the order to report them. Others are not counted. */
  constructor(names: readonly string[]) {
    for (const name of names) this.groups.set(name, { ...this.total });
  }

  add(name: string, status: Status): void {
    const counts = this.groups.get(name);
    if (!counts) return;
    counts[status]++;
    this.total[status]++;
  }

  toJSON(): object {
    const groups = [...this.groups].map(([name, counts]) => ({ name, ...counts, passRate: rateOf(counts) }));
    return { passRate: rateOf(this.total), groups };
  }

  toString(): string {
    const { passed, failed, error } = this.total;
    const rows = [...this.groups].map(([name, counts]) => {
      return [name, counts.passed, counts.failed, counts.error, showRate(counts)];
    });
    const leftOut = error > 0 ? `, leaving out ${error} that ended in an error` : '';
    const overall =
      passed + failed > 0
        ? `Pass rate ${showRate(this.total)}: ${passed} of ${passed + failed}${leftOut}.`
        : 'There is no pass rate: no rollout was scored.';
    return `${table(['TASK', 'PASSED', 'FAILED', 'ERRORS', 'PASS RATE'], rows)}\n\n${overall}`;
  }
}
