// What placement asks of a supervisor, on its own node or another.
import { z } from 'zod';
import * as field from '../protocol/fields.js';
import { sandboxOptions } from '../protocol/options.js';

export const creation = z.strictObject({
  project: field.id,
  name: field.name,
  token: field.id,
  caller: z.string(),
  options: sandboxOptions,
  labels: field.labels,
  secretNames: z.array(z.string()),
  /** The head of the name's journal when the creation was decided. If it has moved, the decision is void. */
  head: field.count,
});
export type Creation = z.infer<typeof creation>;

/** 'refused': try another node. 'raced': the name's journal has changed, so decide again. */
export type CreationOutcome = 'created' | 'refused' | 'raced';
