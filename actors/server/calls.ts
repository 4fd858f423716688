// The requests of FnCall. Any node takes a call, and names another if that one is better placed.
import { answerCall } from '../calls/answer.js';
import { callBurdenOf } from '../calls/pool-policy.js';
import { CallJournal } from '../calls/records.js';
import { chooseAmong } from '../cluster/choice.js';
import { callProgram, type CallProgram, type CALL_REQUESTS } from '../protocol/calls.js';
import { check } from '../protocol/check.js';
import { decode, encode } from '../protocol/codec.js';
import { failure } from '../protocol/errors.js';
import { moved } from './directory.js';
import { DEFAULT_WAIT_MS, lineOf, type Handler, type Parts } from './parts.js';

/** Another node, if this one takes no calls, or has all its seats taken and is clearly the busier. */
function betterNode({ context, supervisor, peers }: Parts, isDirected: boolean): string | null {
  const own = supervisor.pool && callBurdenOf(supervisor.pool.recentReport);
  if (own !== null && (isDirected || own < 1)) return null;
  const burdenAt = (index: number): number | null => {
    const peer = peers.all[index];
    return peer?.report && !peer.unreachable && !peers.isSilent(peer) ? callBurdenOf(peer.report) : null;
  };
  const chosen = chooseAmong(peers.all.length, burdenAt, context.random);
  if (chosen !== null && (own === null || (burdenAt(chosen) as number) + 1 <= own)) {
    // A heartbeat is up to a second old, and many calls arrive in that time.
    const peer = peers.all[chosen];
    if (peer?.report?.calls) {
      const { calls } = peer.report;
      peer.report = { ...peer.report, calls: { ...calls, waiting: calls.waiting + 1 } };
    }
    return peer?.node ?? null;
  }
  if (own !== null) return null;
  if (!supervisor.pool) throw failure('unsupported', 'No node of this cluster takes calls.');
  throw failure('overloaded', 'Every node that takes calls is draining. Nothing ran. Try again later.');
}

function parseProgram(encoded: Uint8Array): CallProgram {
  let value: unknown;
  try {
    value = decode(encoded);
  } catch {
    throw failure('invalid', 'The chunks of a call must make one MessagePack map.');
  }
  return check(callProgram, value, 'program of a call');
}

const call: Handler<'call'> = async (parts, project, request) => {
  const { desk } = parts;
  const id = `${project} ${request.requestId}`;
  if (!desk.hasBegun(id)) {
    const uploaded = request.program ? null : desk.uploaded(id);
    const program = request.program ?? (uploaded && parseProgram(uploaded));
    if (!program) return { status: 'forgotten' };
    const node = uploaded ? null : betterNode(parts, request.directed ?? false);
    if (node) return { status: 'pending', node };
    const { parent = null, job, caller, requestId } = request;
    // A call that grades a rollout is recorded in any case.
    const key = request.key ?? (parent && `call-${requestId}`);
    desk.begin(id, lineOf(parts, project), (uploaded ?? encode(program)).length, (checkWanted) =>
      answerCall(parts, { project, program, key, parent, job: job ?? '', caller: caller ?? '', checkWanted }),
    );
  }
  return desk.follow(id, request.waitMs ?? DEFAULT_WAIT_MS);
};

const put: Handler<'call-put'> = async (parts, project, { requestId, sizeBytes, index, data }) => {
  const id = `${project} ${requestId}`;
  const other = index === 0 && !parts.desk.has(id) ? betterNode(parts, false) : null;
  if (other) throw moved(other);
  return {
    node: parts.context.node,
    forgotten: !parts.desk.put(id, lineOf(parts, project), sizeBytes, index, data),
  };
};

export const CALL_HANDLERS: { readonly [O in keyof typeof CALL_REQUESTS]: Handler<O> } = {
  call,
  'call-put': put,
  'call-get': async ({ desk }, project, { requestId, index }) => ({
    data: desk.chunk(`${project} ${requestId}`, index),
  }),
  'call-record': ({ context }, project, { key, index }) =>
    new CallJournal(context, project, key).chunk(index),
  'call-list': ({ links }, project, { name, id, after }) => links.page(project, name, id, after ?? 0),
};
