import { z } from 'zod';
import * as field from '../protocol/fields.js';
import { decode, encode } from '../protocol/codec.js';
import { valueIn } from '../protocol/errors.js';
import type { NodeReport } from '../protocol/info.js';
import type { Reply } from '../protocol/operations.js';
import { peerSubject } from '../protocol/subjects.js';
import type { Context } from '../runtime/context.js';
import type { Creation, CreationOutcome } from '../supervisor/creation.js';

const PEER_TIMEOUT_MS = 2500;

/** An action on every live sandbox of a project that has the labels. */
export const matching = z.strictObject({
  verb: z.enum(['stop', 'pause', 'wake']),
  project: field.id,
  labels: field.labels,
  caller: z.string().nullish(),
  requestId: z.string(),
});
export type Matching = z.infer<typeof matching>;

/** One node's part of it. What is `remaining` is left for the next copy of the request. */
export interface Share {
  readonly done: number;
  readonly remaining: number;
}

/** The end of one attempt, which a fork replaces or gives up. */
export const dismissal = z.strictObject({
  key: z.string(),
  id: field.id,
  why: z.enum(['restarted', 'fork-failed']),
});
export type Dismissal = z.infer<typeof dismissal>;

/** Has a node read the journal of projects, at least up to `head`, and act on it. */
export const catchingUp = z.strictObject({ head: field.count });

/** The closing projects of which a node still has sandboxes. Null if it cannot tell yet. */
export interface Leftovers {
  readonly projects: readonly string[] | null;
}

/** What nodes ask of each other. */
export interface PeerOperations {
  create: { request: Creation; reply: { outcome: CreationOutcome; report: NodeReport } };
  matching: { request: Matching; reply: Share };
  projects: { request: z.infer<typeof catchingUp>; reply: Leftovers };
  dismiss: { request: Dismissal; reply: null };
}

/** Rejects with NoReply, or with the other node's refusal. */
export async function ask<O extends keyof PeerOperations>(
  context: Context,
  node: string,
  operation: O,
  request: PeerOperations[O]['request'],
): Promise<PeerOperations[O]['reply']> {
  const data = await context.bus.request(peerSubject(node, operation), encode(request), PEER_TIMEOUT_MS);
  return valueIn(decode(data) as Reply<PeerOperations[O]['reply']>);
}
