// What lists say about a rollout, folded from its events.
import type { ErrorData } from '../protocol/errors.js';
import type { Created, SandboxEvent } from '../protocol/events.js';
import type { RolloutSummary } from '../protocol/rollouts.js';
import { evolveInfo, initialInfo } from './info.js';
import { blameOf, GRAVITY, rewardOf } from './judgement.js';

export { blameOf, stepOutcome } from './judgement.js';

export function initialSummary(event: Created, atMs: number): RolloutSummary {
  return {
    sandbox: initialInfo(event, atMs),
    reward: null,
    blame: null,
    errorCode: null,
    timedOut: 0,
    outOfMemory: 0,
    truncated: 0,
    resumptions: 0,
  };
}

function withError(summary: RolloutSummary, error: ErrorData | null | undefined): RolloutSummary {
  const blame = blameOf(error);
  if (!error || !blame || (summary.blame && GRAVITY[summary.blame] >= GRAVITY[blame])) return summary;
  return { ...summary, blame, errorCode: error.code };
}

export function evolveSummary(before: RolloutSummary, event: SandboxEvent, atMs: number): RolloutSummary {
  const summary = { ...before, sandbox: evolveInfo(before.sandbox, event, atMs) };
  switch (event.type) {
    case 'opened':
      return { ...summary, resumptions: summary.resumptions + 1 };
    case 'annotated':
      // A refusal is no step, so `rollbox run` records it as the annotation `error`.
      return withError(
        { ...summary, reward: rewardOf(summary.sandbox.annotations) },
        event.values.error as ErrorData | null | undefined,
      );
    case 'ended':
      return withError(summary, event.error);
    case 'step-finished':
      if (event.result?.kind !== 'command') return withError(summary, event.error);
      return {
        ...summary,
        timedOut: summary.timedOut + Number(event.result.outcome === 'timed-out'),
        outOfMemory: summary.outOfMemory + Number(event.result.outcome === 'out-of-memory'),
        truncated: summary.truncated + Number(event.result.truncated),
      };
    default:
      return summary;
  }
}
