// Relays connections between callers and guests. The node keeps nothing of them.
import type { PortAnswer, PortCall } from '../ports/connections.js';
import { failure } from '../protocol/errors.js';
import { PORT_LIMITS, type PortReplies } from '../protocol/ports.js';
import { decidePort } from '../sandbox/decide-port.js';
import { decideWake } from '../sandbox/decide-rest.js';
import { addressed, requireRunning } from '../sandbox/decide-step.js';
import { commitTo, type Target } from './directory.js';
import { DEFAULT_WAIT_MS, type Handler } from './parts.js';
import { withGuest } from './streams.js';

async function relay(target: Target, call: PortCall): Promise<PortAnswer> {
  const answer = await withGuest(target, (guest) => guest.port(call)).catch((error: unknown) => {
    // A backend that looks for the cause may find the sandbox half removed.
    if (target.copy.state) requireRunning(target.copy.state);
    throw error;
  });
  const details = { errno: answer.errno };
  // The end of a sandbox closes its servers' sockets, which must not pass for their own doing.
  if (answer.status !== 'open' && target.copy.state) requireRunning(target.copy.state);
  switch (answer.status) {
    case 'refused':
      throw failure(
        'port-closed',
        `Nothing in the sandbox accepts connections on port ${'port' in call ? call.port : ''} of 127.0.0.1 or ::1 (${answer.errno}). Start the server first, or wait for it.`,
        { details },
      );
    case 'reset':
      throw failure('port-reset', `The server in the sandbox broke the connection (${answer.errno}).`, {
        details,
      });
    case 'unknown':
      throw failure(
        'port-lost',
        `The sandbox no longer has this connection: it was closed, or its caller was not heard for ${PORT_LIMITS.leaseMs / 1000} s. Connect again.`,
      );
    case 'full':
      throw failure(
        'overloaded',
        `A sandbox has room for at most ${PORT_LIMITS.connections} connections to its ports. Close some.`,
      );
    default:
      return answer;
  }
}

const open: Handler<'port-open'> = async ({ context, directory }, project, request) => {
  const { connection, port } = request;
  const target = await directory.locateAttempt(project, request);
  const decide: Parameters<typeof commitTo>[1] = (now) => {
    const events = decidePort(addressed(now, request), port, request.caller ?? '');
    if (events.at(-1)?.type === 'port-opened') context.gauge.requireRoomFor('steps');
    return events;
  };
  // Most openings record nothing, and need not queue behind the sandbox's steps.
  if (decide(target.copy.state).length > 0) await commitTo(target, decide);
  const waitMs = request.waitMs ?? DEFAULT_WAIT_MS;
  const { status } = await relay(target, { kind: 'open', connection, port, waitMs });
  return { open: status === 'open' };
};

const write: Handler<'port-write'> = async ({ directory }, project, request) => {
  const { connection, offset, data } = request;
  const end = request.end ?? false;
  const target = await directory.locateAttempt(project, request);
  const state = addressed(target.copy.state, request);
  requireRunning(state);
  if (state.phase === 'paused') {
    if (data.length === 0 && !end) return { offset: 0 };
    await target.actor?.commit((now) => decideWake(now, 'a caller wrote to a port'));
  }
  const waitMs = request.waitMs ?? DEFAULT_WAIT_MS;
  if (data.length > 0) target.actor?.touch(waitMs);
  const { sentBytes } = await relay(target, { kind: 'write', connection, offset, data, end, waitMs });
  return { offset: sentBytes };
};

const read: Handler<'port-read'> = async ({ directory }, project, request) => {
  const { connection, offset } = request;
  const target = await directory.locateAttempt(project, request);
  const state = addressed(target.copy.state, request);
  requireRunning(state);
  const waitMs = request.waitMs ?? DEFAULT_WAIT_MS;
  const { actor } = target;
  // Every open connection has a reader, so no pause would last if reading woke.
  if (state.phase === 'paused') {
    await actor?.until(waitMs, () => actor.live?.phase !== 'paused');
    return { data: new Uint8Array(), ended: false };
  }
  actor?.touch(waitMs);
  const { status, data } = await relay(target, { kind: 'read', connection, offset, waitMs });
  return { data, ended: status === 'ended' };
};

const close: Handler<'port-close'> = async ({ directory }, project, request) => {
  const { connection, reset } = request;
  const target = await directory.locateAttempt(project, request);
  if (target.actor?.live && target.actor.id === request.id)
    await withGuest(target, (guest) => guest.port({ kind: 'close', connection, reset: reset ?? false }));
  return {};
};

export const PORT_HANDLERS: { readonly [O in keyof PortReplies]: Handler<O> } = {
  'port-open': open,
  'port-write': write,
  'port-read': read,
  'port-close': close,
};
