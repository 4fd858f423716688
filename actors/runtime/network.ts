import assert from 'node:assert/strict';
import { hasCode, RollboxError } from '../protocol/errors.js';
import type { StepAccepted } from '../protocol/events.js';
import { LIMITS } from '../protocol/limits.js';
import type { Refusal } from '../protocol/network.js';
import type { StepEnd } from '../protocol/results.js';
import { decideFinish } from '../sandbox/decide-step.js';
import { decideRefused, rulesOf } from '../sandbox/network.js';
import type { SandboxActor } from './actor.js';
import type { Context } from './context.js';
import { endOfFailure } from './perform.js';
import { redactorFor } from './redactor.js';

/** A workload chooses the names that it looks up, and may put a secret in one. */
function masked(actor: SandboxActor, totals: readonly Refusal[]): Refusal[] {
  const redactor = redactorFor(actor.guest?.secretValues ?? []);
  const counts = new Map<string, number>();
  for (const { target, count } of totals) {
    const shown = redactor?.maskText(target) ?? target;
    counts.set(shown, (counts.get(shown) ?? 0) + count);
  }
  return [...counts].map(([target, count]) => ({ target, count }));
}

/** Comes before a step's end is recorded. Throws `lost` if the sandbox's network has failed it. */
export async function recordRefusals(actor: SandboxActor): Promise<void> {
  const totals = (await actor.backend.refusals?.(actor.id)) ?? [];
  if (totals.length > 0) await actor.commit((state) => decideRefused(state, masked(actor, totals)));
}

/** For what is refused while no step ends. Past the bound, that waits for the next step's end. */
export function recordBackgroundRefusals(actor: SandboxActor, totals: readonly Refusal[]): Promise<void> {
  return actor.commit((state) =>
    actor.guest && (state.refused?.events ?? 0) < LIMITS.refusalEvents
      ? decideRefused(state, masked(actor, totals))
      : [],
  );
}

/** Does a `set-network` step, and records its end. Doing it again after a crash changes nothing. */
export async function changeNetwork(
  context: Context,
  actor: SandboxActor,
  step: StepAccepted,
): Promise<void> {
  const { action, number } = step;
  assert(action.kind === 'set-network');
  let end: StepEnd = { result: { kind: 'none' } };
  try {
    assert(actor.backend.setNetwork, 'a node gives all its backends a network');
    await actor.backend.setNetwork(actor.id, rulesOf(action));
    await recordRefusals(actor);
  } catch (err) {
    if (hasCode(err, 'lost')) return actor.endLost(err.message.replace(/\.$/, ''));
    if (!(err instanceof RollboxError))
      context.logger.error({ err, sandbox: actor.id }, 'failed to change a network');
    end = endOfFailure(err, actor.guest);
  }
  await actor.commit((state) => decideFinish(state, actor.id, number, end));
}
