import { isBackground } from '../protocol/actions.js';
import { encode } from '../protocol/codec.js';
import type { StepAccepted } from '../protocol/events.js';
import { LIMITS } from '../protocol/limits.js';
import { addressed } from '../sandbox/decide-step.js';
import type { Handler } from './parts.js';

export const processes: Handler<'processes'> = async ({ directory }, project, request, holder) => {
  const { copy } = await directory.locateAttempt(project, request, holder);
  const steps: StepAccepted[] = [];
  let sizeBytes = 0;
  for (const step of addressed(copy.state, request).open) {
    const wanted = step.number > (request.after ?? 0) && step.number === (request.step ?? step.number);
    if (!wanted || !isBackground(step.action)) continue;
    sizeBytes += encode(step).length;
    // One step always fits a reply, as it came in a request.
    if (steps.length > 0 && sizeBytes > LIMITS.chunkBytes) return { steps, next: step.number - 1 };
    steps.push(step);
  }
  return { steps, next: null };
};
