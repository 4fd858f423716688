// What a run tells its caller: the verdict, and enough numbers to see that there was something to judge.
import type { Evidence } from './evidence.js';
import { judge, type Violation } from './judge.js';
import { takeoversOf } from './takeovers.js';

export interface Report {
  readonly violations: readonly Violation[];
  readonly graceMs: number;
  /** How often each kind struck. */
  readonly faults: Readonly<Record<string, number>>;
  /** How many ended in each way. */
  readonly sandboxes: Readonly<Record<string, number>>;
  /** Steps whose answer reached a worker, and further answers to the same steps. */
  readonly stepsAcknowledged: number;
  readonly stepsReplayed: number;
  /** Lines in the sandboxes' counters. */
  readonly commandsRun: number;
  /** What workers were told, by code. */
  readonly errors: Readonly<Record<string, number>>;
  readonly takeovers: number;
  /** Those of a node that missed its grace time with no fault aimed at it. */
  readonly bystanderTakeovers: number;
}

function tally(words: readonly string[]): Record<string, number> {
  const counts: Record<string, number> = {};
  for (const word of words.toSorted()) counts[word] = (counts[word] ?? 0) + 1;
  return counts;
}

export function reportOn(evidence: Evidence): Report {
  const { graceMs, faults, told, counters, trajectories } = evidence;
  const answers = told.flatMap((one) => (one.type === 'answer' ? [`${one.sandbox} ${one.step}`] : []));
  const stepsAcknowledged = new Set(answers).size;
  const takeovers = takeoversOf(evidence);
  const bystanders = takeovers.filter(
    ({ node, fromMs, fencedAtMs }) =>
      !faults.some(
        ({ victim, begunAtMs, toMs }) => victim === node && begunAtMs <= fencedAtMs && fromMs <= toMs,
      ),
  );
  return {
    violations: judge(evidence),
    graceMs,
    faults: tally(faults.map(({ kind }) => kind)),
    sandboxes: tally((trajectories ?? []).map(({ end }) => end?.reason ?? 'live')),
    stepsAcknowledged,
    stepsReplayed: answers.length - stepsAcknowledged,
    commandsRun: Object.values(counters).flat().length,
    errors: tally(told.flatMap((one) => (one.type === 'error' ? [one.error.code] : []))),
    takeovers: takeovers.length,
    bystanderTakeovers: bystanders.length,
  };
}
