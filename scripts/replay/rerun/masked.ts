// An export overwrites a secret that the caller itself put into a step. Run again, that step would be another.
import { failure } from '../../../actors/protocol/errors.js';
import { SECRET_CHARS_MIN } from '../export/masking.js';
import type { Timeline } from '../timeline.js';

function holds(value: unknown, masks: ReadonlySet<number>): boolean {
  if (value instanceof Uint8Array) return holds(Buffer.from(value).toString('latin1'), masks);
  if (typeof value === 'string') return (value.match(/\*+/g) ?? []).some((run) => masks.has(run.length));
  return (
    typeof value === 'object' && value !== null && Object.values(value).some((inner) => holds(inner, masks))
  );
}

/** A mask is as many asterisks as its secret has bytes. A masked blob fails its own digest when it is uploaded. */
export function requireUnmasked(
  { sandbox, created, steps }: Timeline,
  secrets: readonly string[],
  at: number,
): void {
  const masks = new Set(
    secrets.filter(({ length }) => length >= SECRET_CHARS_MIN).map((secret) => Buffer.byteLength(secret)),
  );
  const step = steps.slice(0, at).find(({ action }) => holds(action, masks))?.number ?? null;
  const part = holds(created?.options, masks) ? 'its set-up' : step && `step ${step}`;
  if (!part) return;
  throw failure(
    'unsupported',
    `${JSON.stringify(sandbox.name)} cannot be run again: the export seems to have masked a secret in ${part}. ` +
      'Run it from the cluster that has its history.',
    { details: { reason: 'masked', step } },
  );
}
