import { decode, encode } from '../protocol/codec.js';
import { errorFrom } from '../protocol/errors.js';
import type { Labels } from '../protocol/fields.js';
import type { NodeReport } from '../protocol/info.js';
import type { Replies, Reply } from '../protocol/operations.js';
import { peerSubject } from '../protocol/subjects.js';
import type { Context } from '../runtime/context.js';
import type { Creation, CreationOutcome } from '../supervisor/supervisor.js';

const PEER_TIMEOUT_MS = 2500;

/** What nodes ask of each other. */
export interface PeerOperations {
  create: { request: Creation; reply: { outcome: CreationOutcome; report: NodeReport } };
  'stop-matching': {
    request: { project: string; labels: Labels; caller?: string | null };
    reply: Replies['stop-matching'];
  };
}

/** Rejects with NoReply, or with the other node's refusal. */
export async function ask<O extends keyof PeerOperations>(
  context: Context,
  node: string,
  operation: O,
  request: PeerOperations[O]['request'],
): Promise<PeerOperations[O]['reply']> {
  const data = await context.bus.request(peerSubject(node, operation), encode(request), PEER_TIMEOUT_MS);
  const reply = decode(data) as Reply<PeerOperations[O]['reply']>;
  if ('error' in reply) throw errorFrom(reply.error);
  return reply.value;
}
