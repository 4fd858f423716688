import type { JournalEvent, StepFinished } from '../protocol/events.js';
import type { Tally } from '../protocol/info.js';

function outcomeOf({ result, error }: StepFinished): string {
  return error?.code ?? (result?.kind === 'command' ? result.outcome : 'done');
}

function bump(counts: Record<string, number>, name: string): void {
  counts[name] = (counts[name] ?? 0) + 1;
}

/** Counts what happens to a node's sandboxes, for its metrics. */
export class RunningTally implements Tally {
  readonly events: Record<string, number> = {};
  readonly steps: Record<string, number> = {};
  readonly endings: Record<string, number> = {};
  readonly calls: Record<string, number> = {};
  readonly reclaimedMb = { cache: 0, memory: 0 };

  countCall(outcome: string): void {
    bump(this.calls, outcome);
  }

  count(event: JournalEvent): void {
    bump(this.events, event.type);
    if (event.type === 'step-finished') bump(this.steps, outcomeOf(event));
    else if (event.type === 'ended') bump(this.endings, event.reason);
  }
}
