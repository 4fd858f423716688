// Pieces of E2B's requests.
import { z } from 'zod';
import { LIMITS } from '../../../actors/protocol/limits.js';
import { HttpError } from '../errors.js';

const DEFAULT_TIMEOUT_S = 300;

/** Seconds on the wire, and milliseconds here. 0 is at once. */
export const timeoutMs = z
  .number()
  .min(0)
  .max(LIMITS.durationMs / 1000)
  .transform((seconds) => Math.max(1, seconds * 1000));

export const timeoutOrDefaultMs = timeoutMs.nullish().transform((given) => given ?? DEFAULT_TIMEOUT_S * 1000);

export const strings = z.record(z.string(), z.string()).nullish();

/** Throws 501 for the first of `fields` that asks for anything. */
export function refuseUnsupported(fields: Readonly<Record<string, unknown>>): void {
  for (const [name, value] of Object.entries(fields)) {
    if (!value || (typeof value === 'object' && Object.keys(value).length === 0)) continue;
    throw new HttpError(501, `Rollbox does not support ${name}.`);
  }
}
