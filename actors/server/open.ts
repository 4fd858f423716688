import type { Ticket } from '../cluster/placement.js';
import { failure, hasCode } from '../protocol/errors.js';
import type { Replies, Request } from '../protocol/operations.js';
import { decideOpen, type OpenDecision } from '../sandbox/decide-open.js';
import { addressed } from '../sandbox/decide-step.js';
import { commitTo, type Target } from './directory.js';
import { importNamed } from './images.js';
import { DEFAULT_WAIT_MS, type Handler, type Parts } from './parts.js';

async function decide({ context }: Parts, target: Target, request: Request<'open'>): Promise<OpenDecision> {
  let decision!: OpenDecision;
  await commitTo(target, (state) => {
    decision = decideOpen(state, request);
    const { create } = decision;
    // Before a restart ends the attempt that it could then not replace.
    if (create) context.gauge.requireRoomFor('sandboxes');
    if (create && state) context.reached('sandbox-restarted');
    return decision.events;
  });
  return decision;
}

/** Null while the sandbox is not ready. */
async function finish(
  { copy, actor }: Target,
  request: Request<'open'>,
  waitMs: number,
): Promise<Replies['open'] | null> {
  if (actor) {
    await actor.until(waitMs, () => actor.guest !== null || !actor.live);
    if (!actor.guest) return null;
    addressed(copy.state, request);
    try {
      if (Object.keys(request.secrets ?? {}).length > 0) await actor.guest.setSecrets(request.secrets ?? {});
    } catch (error) {
      if (!hasCode(error, 'lost')) throw error;
      throw failure('unavailable', 'The sandbox ended as it was opened. Try again.');
    }
  }
  const state = addressed(copy.state, request);
  return { status: 'open', sandbox: state.info, resumed: request.token !== state.creatorToken };
}

export const open: Handler<'open'> = async (parts, project, request) => {
  const { context, directory, placement } = parts;
  const { name, token } = request;
  const key = directory.keyOf(project, name);
  const ticketId = `${key} ${token}`;
  const untilMs = context.clock.monotonicMs() + (request.waitMs ?? DEFAULT_WAIT_MS);
  const leftMs = (): number => Math.max(0, untilMs - context.clock.monotonicMs());

  let ticket: Ticket | undefined = placement.find(ticketId);
  for (let placed = false; ; placed = true) {
    if (!ticket) {
      const target = await (request.id == null
        ? directory.locate(key, (actor) => actor.live?.token === token)
        : directory.locateAttempt(project, request));
      const { create, seen } = await decide(parts, target, request);
      if (seen) return { status: 'pending', node: context.node, seen };
      if (!create) {
        const reply = await finish(target, request, leftMs());
        if (reply) return reply;
        const progress = target.actor?.progress;
        if (progress) return { status: 'pending', node: context.node, progress };
        break;
      }
      if (placed || !(await importNamed(parts, project, request.options ?? {}, leftMs))) break;
      ticket = placement.issue(ticketId, {
        project,
        name,
        token,
        caller: request.caller ?? '',
        options: request.options ?? {},
        labels: request.labels ?? {},
        secretNames: Object.keys(request.secrets ?? {}),
        ...(request.origin && { origin: request.origin }),
        head: target.copy.head,
      });
    }
    const node = await placement.wait(ticket, leftMs());
    if (node !== context.node) return { status: 'pending', node: node ?? context.node };
    ticket = undefined;
  }
  return { status: 'pending', node: context.node };
};
