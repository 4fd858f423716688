// What lists say about a rollout, folded from its events.
import type { Blame, ErrorData } from '../protocol/errors.js';
import type { Created, SandboxEvent } from '../protocol/events.js';
import type { StepEnd } from '../protocol/results.js';
import { BLAMES, commandOutcome, type RolloutSummary, type StepOutcome } from '../protocol/rollouts.js';
import { evolveInfo, initialInfo } from './info.js';

const GRAVITY: Readonly<Record<Blame, number>> = { workload: 1, caller: 2, platform: 3 };

/** A stop, or a restart by another worker, is how rollouts are meant to end. */
export function blameOf(error: Pick<ErrorData, 'code' | 'blame'> | null | undefined): Blame | null {
  if (typeof error?.code !== 'string' || error.code === 'stopped' || error.code === 'superseded') return null;
  return BLAMES.includes(error.blame) ? error.blame : null;
}

export function stepOutcome({ result, error }: StepEnd): StepOutcome {
  if (error) return 'error';
  return result?.kind === 'command' ? commandOutcome(result) : 'done';
}

export function rewardOf({ reward, status }: Readonly<Record<string, unknown>>): number | null {
  if (typeof reward === 'boolean' || (typeof reward === 'number' && Number.isFinite(reward)))
    return Number(reward);
  if (status === 'passed') return 1;
  return status === 'failed' ? 0 : null;
}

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
