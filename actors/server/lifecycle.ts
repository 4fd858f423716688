// Requests about a sandbox that are not steps.
import { purgeBefore } from '../cluster/retention.js';
import { detach, within } from '../runtime/patience.js';
import { decideDeadline } from '../sandbox/deadline.js';
import { decideAnnotate } from '../sandbox/decide-annotate.js';
import { askedBy, decidePause, decideWake } from '../sandbox/decide-rest.js';
import { addressed, requireRunning } from '../sandbox/decide-step.js';
import * as endings from '../sandbox/endings.js';
import { hasLabels } from '../sandbox/info.js';
import { commitTo, type Target } from './directory.js';
import { LINGER_MS, type Handler } from './parts.js';

const cleanedUp = ({ actor }: Target): Promise<void> | undefined =>
  actor?.until(LINGER_MS, () => actor.cleaned);

export const find: Handler<'find'> = async ({ directory }, project, request, holder) => {
  let copy = await directory.read(directory.keyOf(project, request.name));
  // The read may have been a stale one.
  if (request.id != null && copy.state?.info.id !== request.id)
    ({ copy } = await directory.locateAttempt(project, request, holder));
  const { info, spec } = addressed(copy.state, request);
  return {
    sandbox: info,
    network: spec.network ?? null,
    place: { user: spec.image.user, workdir: spec.image.workdir },
  };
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

export const deadline: Handler<'deadline'> = async ({ context, directory }, project, request) => {
  const target = await directory.locateAttempt(project, request);
  await commitTo(target, (state) =>
    decideDeadline(addressed(state, request), request, context.clock.nowMs()),
  );
  return { sandbox: addressed(target.copy.state, { name: request.name }).info };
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

const settled = async ({ actor }: Target): Promise<boolean> => {
  await actor?.until(LINGER_MS, () => actor.settled);
  return actor?.settled ?? true;
};

export const pause: Handler<'pause'> = async ({ directory }, project, request) => {
  const target = await directory.locateAttempt(project, request);
  await commitTo(target, (now) => {
    const state = addressed(now, request);
    if (state.phase === 'creating') requireRunning(state);
    return decidePause(state, request.requestId, askedBy(request.caller));
  });
  return {
    settled: await settled(target),
    sandbox: addressed(target.copy.state, { name: request.name }).info,
  };
};

export const wake: Handler<'wake'> = async ({ directory }, project, request) => {
  const target = await directory.locateAttempt(project, request);
  await commitTo(target, (state) => decideWake(addressed(state, request), askedBy(request.caller)));
  return {
    settled: await settled(target),
    sandbox: addressed(target.copy.state, { name: request.name }).info,
  };
};

export const drain: Handler<'drain'> = async ({ context, supervisor }, _project, request) => {
  const { membership } = supervisor;
  // Even if the roll says so already: the opposite request may be on its way to the store.
  await membership.record({ type: 'draining', draining: request.drain });
  supervisor.onRoom();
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
