import { hasCode, RollboxError } from '../protocol/errors.js';
import type { StepAccepted } from '../protocol/events.js';
import { contentName } from '../protocol/images.js';
import type { ResolvedImage } from '../protocol/options.js';
import { decideFinish } from '../sandbox/decide-step.js';
import { openStep, type SandboxState } from '../sandbox/state.js';
import type { SandboxActor } from './actor.js';
import type { Context } from './context.js';
import { backOff } from './patience.js';
import { endOfFailure } from './perform.js';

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

/**
 * Packs the files for a `snapshot` or `fork` step, and records that. Doing it again after a crash changes nothing in
 * the sandbox, and no later step has begun.
 */
export async function capture(context: Context, actor: SandboxActor, step: StepAccepted): Promise<void> {
  const { number, action } = step;
  const { spec } = actor.live as SandboxState;
  const name = (action.kind === 'snapshot' && action.name) || null;
  let image: ResolvedImage;
  try {
    const packed = await patiently(context, actor, () => actor.backend.snapshot(actor.id, spec.image));
    if (!packed) return;
    image = packed;
    for (const known of name ? [contentName(image), name] : [contentName(image)]) {
      await patiently(context, actor, () => context.images.save(known, image));
    }
  } catch (err) {
    if (hasCode(err, 'lost')) return actor.endLost('its processes were gone');
    if (!(err instanceof RollboxError))
      context.logger.error({ err, sandbox: actor.id }, 'failed to take a snapshot');
    return actor.commit((state) => decideFinish(state, actor.id, number, endOfFailure(err, actor.guest)));
  }
  await actor.commit((state) => {
    // An earlier daemon's entry may have landed late.
    if (!openStep(state, number) || state.captures.some((known) => known.number === number)) return [];
    const captured = { type: 'captured', number, image } as const;
    if (action.kind === 'fork') return [captured];
    return [
      captured,
      { type: 'step-finished', number, result: { kind: 'image', image: contentName(image) } },
    ];
  });
}
