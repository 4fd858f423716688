// Requests about a sandbox that are not steps.
import pLimit from 'p-limit';
import { ask, type PeerOperations } from '../cluster/ask.js';
import { purgeBefore } from '../cluster/retention.js';
import { NoReply } from '../ports/bus.js';
import { sleep } from '../ports/world.js';
import type { Replies } from '../protocol/operations.js';
import { projectOf } from '../protocol/subjects.js';
import { detach, within } from '../runtime/patience.js';
import { decideAnnotate } from '../sandbox/decide-annotate.js';
import { addressed, requireRunning } from '../sandbox/decide-step.js';
import * as endings from '../sandbox/endings.js';
import { hasLabels } from '../sandbox/info.js';
import { SANDBOXES_AT_ONCE } from '../supervisor/supervisor.js';
import { commitTo, type Target } from './directory.js';
import { LINGER_MS, type Handler, type Parts } from './parts.js';

/** Slows a caller that has to ask again because of a node that is away. */
const PACE_MS = 250;

const cleanedUp = ({ actor }: Target): Promise<void> | undefined =>
  actor?.until(LINGER_MS, () => actor.cleaned);

export const find: Handler<'find'> = async ({ directory }, project, request) => {
  const copy = await directory.read(directory.keyOf(project, request.name));
  return { sandbox: addressed(copy.state, request).info };
};

export const stop: Handler<'stop'> = async ({ directory }, project, request) => {
  const target = await directory.locateAttempt(project, request);
  await commitTo(target, (state) =>
    endings.decideEnd(state, addressed(state, request).info.id, endings.stopped(request.caller)),
  );
  const sandbox = addressed(target.copy.state, { name: request.name }).info;
  await cleanedUp(target);
  return { sandbox };
};

export const annotate: Handler<'annotate'> = async ({ directory }, project, request) => {
  const target = await directory.locateAttempt(project, request);
  await commitTo(target, (state) => decideAnnotate(addressed(state, request), request.values));
  return { sandbox: addressed(target.copy.state, request).info };
};

export const remove: Handler<'delete'> = async ({ context, directory }, project, request) => {
  const target = await directory.locateAttempt(project, request);
  const { copy } = target;
  const matches = (): boolean => copy.state !== null && hasLabels(copy.state.info, request.labels ?? {});
  let deleted = false;
  await commitTo(target, (state) =>
    state && matches() ? endings.decideEnd(state, state.info.id, endings.stopped('a deletion')) : [],
  );
  await cleanedUp(target);
  // The marker tells every index, and keeps the head from going back to 0 under a creation that is in doubt.
  await commitTo(target, () => {
    deleted = matches();
    return deleted ? [{ type: 'deleted' }] : [];
  });
  // With no state left, this may be the retry of a deletion that was cut short.
  if (!copy.state && copy.head > 0) await purgeBefore(context, copy.key, copy.head);
  return { deleted };
};

export const fault: Handler<'fault'> = async ({ context, directory }, project, request) => {
  const target = await directory.locateAttempt(project, request);
  const cause = 'somebody injected this fault';
  await commitTo(target, (now) => {
    const state = addressed(now, request);
    if (request.kind === 'superseded') {
      requireRunning(state);
      return [
        {
          type: 'opened',
          token: context.random.id(),
          caller: 'an injected fault',
          labels: {},
          secretNames: [],
        },
      ];
    }
    // Its own ending again means a retry.
    if (state.info.status !== request.kind) requireRunning(state);
    const how = request.kind === 'expired' ? endings.idledOut : endings[request.kind](cause);
    return endings.decideEnd(state, state.info.id, how);
  });
  return { sandbox: addressed(target.copy.state, request).info };
};

/** Stops this node's share. What does not fit in the time is left for the next request. */
export async function stopMatchingHere(
  { context, supervisor }: Parts,
  { project, labels, caller }: PeerOperations['stop-matching']['request'],
): Promise<Replies['stop-matching']> {
  const unlisted = supervisor.unlistedCount;
  const matching = supervisor
    .liveActors()
    .filter(({ copy, live }) => live && projectOf(copy.key) === project && hasLabels(live.info, labels));
  const limit = pLimit(SANDBOXES_AT_ONCE);
  const all = limit.map(matching, (actor) => actor.end(endings.stopped(caller)));
  await within(context.clock, LINGER_MS / 2, all);
  limit.clearQueue();
  const stopped = matching.filter((actor) => !actor.live).length;
  return { stopped, remaining: matching.length - stopped + unlisted };
}

export const stopMatching: Handler<'stop-matching'> = async (parts, project, { labels, caller }) => {
  const { context, peers, watch } = parts;
  const request = { project, labels, caller };
  await watch.readRoster();
  const shares = await Promise.all([
    stopMatchingHere(parts, request),
    ...peers.all.map(({ node }) =>
      ask(context, node, 'stop-matching', request).catch((error: unknown) => {
        // A node that is away may have some, until it is back or its sandboxes are lost.
        if (error instanceof NoReply) return { stopped: 0, remaining: 1 };
        throw error;
      }),
    ),
  ]);
  const total = (field: 'stopped' | 'remaining'): number =>
    shares.reduce((sum, share) => sum + share[field], 0);
  if (total('remaining') > 0 && total('stopped') === 0) await sleep(context.clock, PACE_MS);
  return { stopped: total('stopped'), remaining: total('remaining') };
};

export const drain: Handler<'drain'> = async ({ context, supervisor }, _project, request) => {
  const { membership } = supervisor;
  if (membership.roll.draining !== request.drain) {
    await membership.record({ type: 'draining', draining: request.drain });
    supervisor.onRoom();
  }
  if (request.drain && request.evict) {
    const emptied = supervisor.endAll(
      endings.evicted('its node was drained'),
      () => membership.roll.draining,
    );
    detach(context, 'evict sandboxes', emptied);
    await within(context.clock, LINGER_MS, emptied);
  }
  return { sandboxes: supervisor.sandboxCount };
};
