import assert from 'node:assert/strict';
import { errorFrom, hasCode, RollboxError } from '../protocol/errors.js';
import type { SandboxEvent, StepAccepted } from '../protocol/events.js';
import { contentName } from '../protocol/images.js';
import type { ResolvedImage } from '../protocol/options.js';
import type { StepEnd } from '../protocol/results.js';
import { projectOf } from '../protocol/subjects.js';
import { decideFinish } from '../sandbox/decide-step.js';
import { capturedBy } from '../sandbox/fork.js';
import { openStep, type SandboxState } from '../sandbox/state.js';
import type { SandboxActor } from './actor.js';
import type { Context } from './context.js';
import { backOff } from './patience.js';
import { endOfFailure } from './perform.js';
import { saveFor } from './project-images.js';

/** A layer store that is away is waited for this long. Later steps of the sandbox wait with it. */
const PATIENCE_MS = 120_000;

/** Null if the sandbox ends first. */
async function patiently<T>(
  context: Context,
  actor: SandboxActor,
  attempt: () => Promise<T>,
): Promise<T | null> {
  const untilMs = context.clock.monotonicMs() + PATIENCE_MS;
  for (let failures = 0; actor.live; failures++) {
    try {
      return await attempt();
    } catch (error) {
      if (!(error instanceof RollboxError && error.retryable) || context.clock.monotonicMs() > untilMs)
        throw error;
      await backOff(context, failures);
    }
  }
  return null;
}

/** Records the image, and with it the end of a snapshot that needs no name. */
function decideCaptured(
  state: SandboxState,
  { number, action }: StepAccepted,
  image: ResolvedImage,
): SandboxEvent[] {
  // An earlier daemon's entry may have landed late.
  if (!openStep(state, number) || capturedBy(state, number)) return [];
  const captured = { type: 'captured', number, image } as const;
  if (action.kind !== 'snapshot' || action.name) return [captured];
  return [captured, { type: 'step-finished', number, ...endWith(image) }];
}

const endWith = (image: ResolvedImage): StepEnd => ({ result: { kind: 'image', image: contentName(image) } });

async function pack(context: Context, actor: SandboxActor, step: StepAccepted): Promise<void> {
  const { spec } = actor.live as SandboxState;
  const carry = step.action.kind === 'fork' ? step.action.carry : null;
  const image = await patiently(context, actor, () =>
    actor.backend.snapshot(actor.id, spec.image, actor.endSignal, carry ?? 'files'),
  );
  if (!image) return;
  // Its children would carry on from files that cannot be trusted, and never hear of it.
  const loss = await context.diskGuard.backgroundLoss(actor);
  if (loss) throw errorFrom(loss);
  await patiently(context, actor, () =>
    saveFor(context.images, projectOf(actor.copy.key), contentName(image), image),
  );
  await actor.commit((state) => decideCaptured(state, step, image));
}

/** Only once the image is recorded: the files may be packed twice, and the name must not point at the other result. */
async function name(
  context: Context,
  actor: SandboxActor,
  step: StepAccepted,
  image: ResolvedImage,
): Promise<void> {
  const { action, number } = step;
  assert(action.kind === 'snapshot' && action.name, 'any other step has no more to wait for');
  const chosen = action.name;
  await patiently(context, actor, () => saveFor(context.images, projectOf(actor.copy.key), chosen, image));
  await actor.commit((state) => decideFinish(state, actor.id, number, endWith(image)));
}

/**
 * Does the next part of a `snapshot` or `fork` step, and records that. Doing it again after a crash changes nothing
 * in the sandbox, and no later step has begun.
 */
export async function capture(context: Context, actor: SandboxActor, step: StepAccepted): Promise<void> {
  const image = capturedBy(actor.live as SandboxState, step.number);
  try {
    await (image
      ? name(context, actor, step, image)
      : context.images.holding(() => pack(context, actor, step)));
  } catch (err) {
    if (hasCode(err, 'lost')) return actor.endLost('its processes were gone');
    if (!(err instanceof RollboxError))
      context.logger.error({ err, sandbox: actor.id }, 'failed to take a snapshot');
    await actor.commit((state) => decideFinish(state, actor.id, step.number, endOfFailure(err, actor.guest)));
  }
}
