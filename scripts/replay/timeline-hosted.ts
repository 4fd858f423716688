// What the record of a host sandbox says of the agent loop that it ran. docs/hosted.md has the terms.
import { z } from 'zod';
import type { Blame } from '../../actors/protocol/errors.js';
import type { StepRow, Timeline } from './timeline.js';

const report = z.object({
  error: z.object({ code: z.string(), blame: z.enum(['caller', 'workload', 'platform']) }),
});

/** Null unless the sandbox is a host. */
export function loopOf({ steps }: Timeline): StepRow | null {
  if (steps[0]?.id !== 'program') return null;
  return steps.find(({ id, action }) => id === 'loop' && action.kind === 'exec') ?? null;
}

/** The error that `wait()` throws for a loop that has ended in a result. */
export function failureOf({ result }: StepRow): { readonly code: string; readonly blame: Blame } | null {
  if (result?.kind !== 'command' || result.exitCode === 0) return null;
  const unexplained = { code: 'loop-failed', blame: 'caller' } as const;
  if (!(result.stdout instanceof Uint8Array)) return unexplained;
  try {
    const said: unknown = JSON.parse(new TextDecoder().decode(result.stdout));
    return Object.hasOwn(said as object, 'value') ? null : report.parse(said).error;
  } catch {
    return unexplained;
  }
}
