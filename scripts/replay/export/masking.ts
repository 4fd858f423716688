// The journal has no secret's value, unless a caller wrote one into a command, a file or an annotation.
import type { Payload } from '../../../actors/protocol/fields.js';
import type { Trajectory } from '../../../actors/protocol/rollouts.js';
import { Redactor } from '../../../actors/runtime/redactor.js';
import type { Source } from '../source.js';

/** A shorter value could be one of the words that the format itself uses. */
export const SECRET_CHARS_MIN = 8;

export interface Exported {
  readonly trajectory: Trajectory;
  readonly bytes: (payload: Payload) => AsyncIterable<Uint8Array>;
}

function masked(value: unknown, redactor: Redactor): unknown {
  if (typeof value === 'string') return redactor.maskText(value);
  if (value instanceof Uint8Array) return redactor.mask(value);
  if (Array.isArray(value)) return value.map((item) => masked(item, redactor));
  if (typeof value !== 'object' || value === null || value instanceof Date) return value;
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, masked(item, redactor)]));
}

/** Masks `known`, and what `env` has under the name of one of the trajectory's secrets. */
export function withoutSecrets(
  source: Source,
  trajectory: Trajectory,
  env: NodeJS.ProcessEnv,
  known: readonly (string | null | undefined)[],
): Exported {
  const { sandbox, events } = trajectory;
  const names = events.flatMap((event) => ('secretNames' in event ? event.secretNames : []));
  const values = [...new Set([...known, ...names.map((name) => env[name])])].filter(
    (value): value is string => typeof value === 'string' && value.length >= SECRET_CHARS_MIN,
  );
  if (values.length === 0) return { trajectory, bytes: (payload) => source.bytes(sandbox, payload) };
  const redactor = new Redactor(values);
  return {
    trajectory: masked(trajectory, redactor) as Trajectory,
    bytes: (payload) => redactor.maskStream(source.bytes(sandbox, payload)),
  };
}
