// E2B's metadata are our labels. Those that begin with "rollbox:" are the gateway's.
import { z } from 'zod';
import { check } from '../../../actors/protocol/check.js';
import type { Labels } from '../../../actors/protocol/fields.js';
import { sandboxOptions } from '../../../actors/protocol/options.js';

const PREFIX = 'rollbox:';

export const LABELS = {
  /** "e2b". E2B's list shows no others, so that a loop which kills all it lists spares other trainers' rollouts. */
  api: `${PREFIX}api`,
  template: `${PREFIX}template`,
  autoResume: `${PREFIX}autoResume`,
  /** A digest of the creation, if that had an Idempotency-Key. */
  request: `${PREFIX}request`,
  diskMb: `${PREFIX}diskMb`,
} as const;

const { backend, cpus, memoryMb, diskMb, priority } = sandboxOptions.shape;
const figure = z.string().transform(Number).optional();
/** Options that E2B's API has no field for, and that a caller may give as metadata. */
const extras = z.strictObject({
  backend,
  priority,
  cpus: figure.pipe(cpus as z.ZodType<number | null | undefined, number | undefined>),
  memoryMb: figure.pipe(memoryMb as z.ZodType<number | null | undefined, number | undefined>),
  diskMb: figure.pipe(diskMb as z.ZodType<number | null | undefined, number | undefined>),
});

export function extrasOf(metadata: Labels): z.infer<typeof extras> {
  const own = Object.entries(metadata).filter(([key]) => key.startsWith(PREFIX));
  const given = Object.fromEntries(own.map(([key, value]) => [key.slice(PREFIX.length), value]));
  return check(extras, given, `"${PREFIX}" keys of metadata`);
}

export function metadataOf(labels: Labels): Labels {
  const isGiven = (key: string): boolean =>
    !key.startsWith(PREFIX) || Object.hasOwn(extras.shape, key.slice(PREFIX.length));
  return Object.fromEntries(Object.entries(labels).filter(([key]) => isGiven(key)));
}
