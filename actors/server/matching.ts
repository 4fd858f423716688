// Actions by label. They ask the nodes, never the index, which may be behind.
import pLimit from 'p-limit';
import { ask, type Matching, type Share } from '../cluster/ask.js';
import { NoReply } from '../ports/bus.js';
import { sleep } from '../ports/world.js';
import type { SandboxEvent } from '../protocol/events.js';
import { projectOf } from '../protocol/subjects.js';
import type { SandboxActor } from '../runtime/actor.js';
import { within } from '../runtime/patience.js';
import { askedBy, decidePause, decideWake } from '../sandbox/decide-rest.js';
import { stopped } from '../sandbox/endings.js';
import { hasLabels } from '../sandbox/info.js';
import type { SandboxState } from '../sandbox/state.js';
import { SANDBOXES_AT_ONCE } from '../supervisor/recovery.js';
import { LINGER_MS, type Handler, type Parts } from './parts.js';

/** Slows a caller that has to ask again because of a node that is away. */
const PACE_MS = 250;
/** A node answers another within this time, done or not. */
const SHARE_MS = LINGER_MS / 2;

function decide({ verb, caller, requestId }: Matching, state: SandboxState): SandboxEvent[] {
  if (verb === 'stop') return [stopped(caller)(state)];
  if (verb === 'wake') return decideWake(state, askedBy(caller));
  return state.phase === 'creating' ? [] : decidePause(state, requestId, askedBy(caller));
}

/** Does this node's share, as far as the time allows. */
export async function actHere({ context, supervisor }: Parts, request: Matching): Promise<Share> {
  const { verb, project, labels } = request;
  const unlisted = supervisor.unlistedCount;
  const actors = supervisor
    .liveActors()
    .filter(({ copy, live }) => live && hasLabels(live.info, labels) && projectOf(copy.key) === project);
  const due = ({ live }: SandboxActor): boolean =>
    live !== null && (decide(request, live).length > 0 || (verb === 'pause' && live.phase === 'creating'));
  const finished = (actor: SandboxActor): boolean => !actor.live || (!due(actor) && actor.settled);

  const changing = actors.filter(due);
  const untilMs = context.clock.monotonicMs() + SHARE_MS;
  const limit = pLimit(SANDBOXES_AT_ONCE);
  const recorded = limit.map(changing, (actor) => actor.commit((state) => decide(request, state)));
  await within(context.clock, SHARE_MS, recorded);
  limit.clearQueue();
  for (const actor of actors) await actor.until(untilMs - context.clock.monotonicMs(), () => finished(actor));

  const done =
    verb === 'pause'
      ? actors.filter(({ live }) => live?.phase === 'paused')
      : changing.filter((actor) => !due(actor));
  return { done: done.length, remaining: actors.filter((actor) => !finished(actor)).length + unlisted };
}

async function actEverywhere(parts: Parts, request: Matching): Promise<Share> {
  const { context, peers, watch } = parts;
  await watch.readRoster();
  const shares = await Promise.all([
    actHere(parts, request),
    ...peers.all.map(({ node }) =>
      ask(context, node, 'matching', request).catch(async (error: unknown) => {
        if (!(error instanceof NoReply)) throw error;
        // A node that is away may have some, until it is back or its sandboxes are lost.
        await sleep(context.clock, PACE_MS);
        return { done: 0, remaining: 1 };
      }),
    ),
  ]);
  const total = (field: keyof Share): number => shares.reduce((sum, share) => sum + share[field], 0);
  return { done: total('done'), remaining: total('remaining') };
}

export const stopMatching: Handler<'stop-matching'> = async (parts, project, request) => {
  const { done, remaining } = await actEverywhere(parts, {
    ...request,
    verb: 'stop',
    project,
    requestId: '',
  });
  return { stopped: done, remaining };
};

export const pauseMatching: Handler<'pause-matching'> = async (parts, project, request) => {
  const { done, remaining } = await actEverywhere(parts, { ...request, verb: 'pause', project });
  return { paused: done, remaining };
};

export const wakeMatching: Handler<'wake-matching'> = async (parts, project, request) => {
  const { done, remaining } = await actEverywhere(parts, {
    ...request,
    verb: 'wake',
    project,
    requestId: '',
  });
  return { woken: done, remaining };
};
