import type { Guest } from '../ports/backend.js';
import { isScreen } from '../protocol/actions.js';
import { errorData, errorFrom, failure, hasCode, messageOf, RollboxError } from '../protocol/errors.js';
import type { StepAccepted } from '../protocol/events.js';
import type { StepEnd } from '../protocol/results.js';
import { decideFinish, requireBudget } from '../sandbox/decide-step.js';
import { workOf } from '../sandbox/defaults.js';
import type { SandboxActor } from './actor.js';
import type { Context } from './context.js';
import { recordRefusals } from './network.js';
import { Payloads } from './payloads.js';
import { redactorFor } from './redactor.js';
import { keepResult } from './results.js';
import { runOnScreen } from './screen.js';

export function endOfFailure(err: unknown, guest: Guest | null): StepEnd {
  const data =
    err instanceof RollboxError
      ? err.toJSON()
      : errorData('internal', `The node failed during this step: ${messageOf(err)}. Mask the rollout.`);
  const message = redactorFor(guest?.secretValues ?? [])?.maskText(data.message) ?? data.message;
  // The SDK must not take a recorded error for a refusal that it may retry.
  return { error: { ...data, retryable: false, message } };
}

/** Has the guest run or join one open step, and records its end. */
export async function perform(
  context: Context,
  actor: SandboxActor,
  guest: Guest,
  step: StepAccepted,
): Promise<void> {
  const payloads = new Payloads(context, actor.copy.key, actor.id);
  const roomBytes = context.settings.journalBytesMax - (actor.live?.storedBytes ?? 0);
  let claimedBytes = 0;
  // A command's output is small, and cannot be had again, so it waits for room. A file can be thousands of times
  // larger, and must not use up the room that running steps need to finish.
  const mayPut = (sizeBytes: number): void => {
    if (!actor.live) throw failure('stopped', 'The sandbox has ended.');
    if (step.action.kind !== 'read') return;
    actor.unrecordedBytes += sizeBytes - claimedBytes;
    claimedBytes = sizeBytes;
    requireBudget(actor.live, actor.unrecordedBytes, context.settings.journalBytesMax);
    const refusal = context.gauge.refusalOf('steps');
    if (refusal) throw errorFrom({ ...refusal, retryable: false });
  };
  // A step that an earlier daemon began has been through all that this one has seen.
  const exhaustions = step.number <= guest.highWater ? 0 : context.host.disk().exhaustions;
  let end: StepEnd;
  try {
    if (isScreen(step.action)) {
      end = { result: await runOnScreen(guest, step.number, step.action, payloads, mayPut) };
    } else {
      const work = workOf(step.action, (payload) => payloads.source(payload), roomBytes);
      const result = await guest.run(step.number, work);
      if (result.kind === 'command' && actor.live?.spec.network) await recordRefusals(actor);
      if (!actor.live) return;
      end = {
        result: await keepResult(result, step.number, payloads, redactorFor(guest.secretValues), mayPut),
      };
    }
  } catch (err) {
    if (!actor.live) return;
    if (hasCode(err, 'lost')) return actor.lose(err.message.replace(/\.$/, ''));
    if (!(err instanceof RollboxError))
      context.logger.error({ err, sandbox: actor.id }, 'failed to run a step');
    end = endOfFailure(err, guest);
  }
  end = await context.diskGuard.review(actor, exhaustions).then(
    (error) => (error ? { error } : end),
    (err: unknown) => endOfFailure(err, guest),
  );
  await actor.copy.commit((now) => decideFinish(now, actor.id, step.number, end));
  if (end.result) actor.unrecordedBytes -= claimedBytes;
  if (actor.live) guest.acknowledge(step.number);
}
