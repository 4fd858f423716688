// What placement asks of a supervisor, on its own node or another.
import { z } from 'zod';
import type { Parentage } from '../protocol/events.js';
import * as field from '../protocol/fields.js';
import { origin, sandboxOptions, type SandboxSpec } from '../protocol/options.js';

export const creation = z.strictObject({
  project: field.id,
  name: field.name,
  token: field.id,
  caller: z.string(),
  options: sandboxOptions,
  labels: field.labels,
  secretNames: z.array(z.string()),
  origin: origin.optional(),
  /** The head of the name's journal when the creation was decided. If it has moved, the decision is void. */
  head: field.count,
  /** For the child of a fork. Only nodes send this, so its parts are taken as they come. */
  fork: z.custom<{ readonly parent: Parentage; readonly spec: SandboxSpec }>().optional(),
});
export type Creation = z.infer<typeof creation>;

/** 'refused': try another node. 'raced': the name's journal has changed, so decide again. */
export type CreationOutcome = 'created' | 'refused' | 'raced';
