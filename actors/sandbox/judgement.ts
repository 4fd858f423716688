// The rules by which lists and timelines judge a rollout. The page loads this, so it uses nothing of Node's.
import type { Blame, ErrorData } from '../protocol/errors.js';
import { commandOutcome, type StepEnd } from '../protocol/results.js';
import type { StepOutcome } from '../protocol/rollouts.js';

export const GRAVITY: Readonly<Record<Blame, number>> = { workload: 1, caller: 2, platform: 3 };

/** A stop, or a restart by another worker, is how rollouts are meant to end. */
export function blameOf(error: Pick<ErrorData, 'code' | 'blame'> | null | undefined): Blame | null {
  if (typeof error?.code !== 'string' || error.code === 'stopped' || error.code === 'superseded') return null;
  return Object.hasOwn(GRAVITY, error.blame) ? error.blame : null;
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
