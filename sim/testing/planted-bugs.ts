// Bugs that the simulator must find. Each is planted by patching a prototype, in a process of its own.
import { takeOver } from '../../actors/cluster/takeover.js';
import { Watch } from '../../actors/cluster/watch.js';
import { sleep } from '../../actors/ports/world.js';
import { hasCode } from '../../actors/protocol/errors.js';
import { SandboxActor } from '../../actors/runtime/actor.js';
import { Copy } from '../../actors/runtime/copy.js';
import { Redactor } from '../../actors/runtime/redactor.js';
import { StepTable } from '../../actors/sandbox/step-table.js';
import { Directory } from '../../actors/server/directory.js';
import { Reclaimer } from '../../actors/supervisor/reclaimer.js';
import { Supervisor } from '../../actors/supervisor/supervisor.js';
import { SimBackend } from '../world/backend.js';
import { Box } from '../world/box.js';
import { SimGuest } from '../world/guest.js';
import { StoreServer } from '../world/journal.js';
import { Run } from '../world/run.js';
import { patch, type PlantedBug } from './patch.js';
import { LAYER_BUGS } from './planted-layer-bugs.js';
import { QUOTA_BUGS } from './planted-quota-bugs.js';

/* eslint-disable @typescript-eslint/no-explicit-any -- the patches reach into private members */

/** Lets the actor see an event a moment before it is sent to the store. */
function foldEarly(type: string): void {
  patch(Copy, 'tryAppend', async (copy, tryAppend, events) => {
    if (events.length === 1 && events[0].type === type) {
      const { state, context } = copy;
      copy.state = copy.evolved(events, context.clock.nowMs());
      if (type === 'step-finished') copy.steps.note(events[0], copy.head);
      copy.listener?.folded(events);
      await sleep(context.clock, 1);
      copy.state = state;
    }
    return tryAppend(events);
  });
}

function wrapAppend(wrap: (journal: any, key: string, data: Uint8Array, expected: number) => unknown): void {
  patch(StoreServer, 'connect', (_server, connect, process) => {
    const { journal, blobs } = connect(process);
    return { blobs, journal: { ...journal, append: wrap.bind(null, journal) } };
  });
}

export const PLANTED_BUGS: Record<string, PlantedBug> = {
  'a reply before its append': { caughtBy: 'journal-first', plant: () => foldEarly('step-finished') },
  'a step run before its append': { caughtBy: 'journal-first', plant: () => foldEarly('step-accepted') },
  'a result forgotten before its append': {
    caughtBy: 'journal-first',
    plant: () =>
      patch(SimGuest, 'run', (guest, run, number, work) =>
        run(number, work).finally(() => guest.acknowledge(number)),
      ),
  },
  'no fencing': {
    caughtBy: 'fencing',
    plant: () =>
      patch(Directory, 'locateAttempt', async (_directory, locate, project, request) => {
        const target = await locate(project, request);
        if (request.token && target.copy.state) request.token = target.copy.state.token;
        return target;
      }),
  },
  'no deduplication in the guest': {
    caughtBy: 'at-most-once',
    plant: () => patch(Box, 'take', (box, _take, number, work) => box.begin(number, work)),
  },
  'no deduplication of keyed steps in the node': {
    caughtBy: 'at-most-once',
    plant() {
      const asked = new WeakSet();
      patch(StepTable, 'numberOf', (_table, numberOf, id) =>
        id.key == null || asked.has(id) ? numberOf(id) : (asked.add(id), null),
      );
    },
  },
  'a time-out taken for a failed append': {
    caughtBy: 'sound-journal',
    plant: () =>
      wrapAppend((journal, key, data, expected) =>
        journal.append(key, data, expected).catch(async (error: unknown) => {
          if (key.startsWith('node.')) throw error;
          return journal.append(key, data, (await journal.last(key))?.sequence ?? 0);
        }),
      ),
  },
  'appends without a condition': {
    caughtBy: 'sound-journal',
    plant: () =>
      wrapAppend(async (journal, key, data, expected) =>
        journal.append(
          key,
          data,
          key.startsWith('node.') ? expected : ((await journal.last(key))?.sequence ?? 0),
        ),
      ),
  },
  'a replayed request is not compared': {
    caughtBy: 'divergence',
    plant: () =>
      patch(Directory, 'locateAttempt', async (_directory, locate, project, request) => {
        const target = await locate(project, request);
        const { copy } = target;
        const number = request.action && copy.steps.numberOf(request);
        if (number)
          request.action = (await copy.eventAt(copy.steps.acceptedAt(number), 'step-accepted')).action;
        return target;
      }),
  },
  'an outage of NATS taken for dead nodes': {
    caughtBy: 'just-end',
    plant: () =>
      patch(Watch, 'look', async (watch, look, node, suspicion) => {
        const { clock, settings } = watch.context;
        if (clock.monotonicMs() - watch.peers.add(node).heardAtMs < settings.graceMs)
          return look(node, suspicion);
        return takeOver(watch.context, watch.projects, node, await watch.headOf(node));
      }),
  },
  'a restarted daemon starts its sandboxes afresh': {
    caughtBy: 'just-end',
    plant: () => patch(SandboxActor, 'adopt', (actor) => actor.boot(true)),
  },
  'an outage counted as idle time': {
    caughtBy: 'just-end',
    plant: () => patch(SandboxActor, 'expire', (_actor, expire, nowMs) => expire(nowMs, [])),
  },
  "the host's shortage recorded as the command's result": {
    caughtBy: 'true-result',
    plant: () =>
      patch(SimGuest, 'run', (_guest, run, number, work) =>
        run(number, work).catch((error: unknown) => {
          if (!hasCode(error, 'host-memory')) throw error;
          const output = {
            stdout: new Uint8Array(),
            stderr: new Uint8Array(),
            stdoutSizeBytes: 0,
            stderrSizeBytes: 0,
          };
          return { kind: 'command', outcome: 'out-of-memory', exitCode: null, signal: 'SIGKILL', ...output };
        }),
      ),
  },
  'a time-out that runs on through a pause': {
    caughtBy: 'same-result',
    plant: () =>
      patch(Run, 'start', (run, start) => {
        const { box, work } = run;
        if (work.timeoutMs)
          box.machine.world.scheduler.after(work.timeoutMs, () => run.kill('timed-out'), box);
        return start();
      }),
  },
  'pauses and holds counted toward the lifetime': {
    caughtBy: 'stopped-clocks',
    plant: () =>
      patch(SandboxActor, 'expire', (actor, expire, nowMs, outages) => {
        const { state } = actor.copy;
        if (state?.rest.stoppedMs > 0) actor.copy.state = { ...state, rest: { ...state.rest, stoppedMs: 0 } };
        return expire(nowMs, outages);
      }),
  },
  'reclaiming freezes': {
    caughtBy: 'true-pause',
    plant: () =>
      patch(SimBackend, 'reclaim', async (backend, reclaim, id, what) => {
        await backend.freeze(id);
        return reclaim(id, what);
      }),
  },
  'a failed freeze taken for done': {
    caughtBy: 'true-pause',
    plant: () => patch(SimBackend, 'freeze', (_backend, freeze, id) => freeze(id).catch(() => {})),
  },
  'free swap overlooked': {
    caughtBy: 'just-reclaim',
    plant: () => patch(Supervisor, 'report', (_supervisor, report) => ({ ...report(), swapFreeMb: 0 })),
  },
  'a hold that is never lifted': {
    caughtBy: 'liveness',
    plant: () => patch(Reclaimer, 'round', async () => {}),
  },
  'output stored unmasked': {
    caughtBy: 'secrecy',
    plant: () => patch(Redactor, 'maskOutput', (_redactor, _mask, data) => data),
  },
  'admissions under way are not counted': {
    caughtBy: 'bounds',
    plant: () =>
      patch(Supervisor, 'report', (supervisor, report) => {
        const counted = report();
        return { ...counted, sandboxes: counted.sandboxes - supervisor.admitting };
      }),
  },
  'a loss blamed on the workload': {
    caughtBy: 'blame',
    plant: () =>
      patch(SandboxActor, 'end', (_actor, end, how) =>
        end((state: unknown) => ({ ...how(state), error: { ...how(state).error, blame: 'workload' } })),
      ),
  },
  'a step passed to the guest at every event': {
    caughtBy: 'port-contract',
    plant: () =>
      patch(SandboxActor, 'folded', (actor, folded, events) => {
        actor.dispatched = 0;
        return folded(events);
      }),
  },
  'a failed purge that nobody handles': {
    caughtBy: 'no-crash',
    plant: () =>
      patch(Copy, 'tryAppend', (copy, tryAppend, events) => {
        void copy.context.journal.purge(copy.key, 0);
        return tryAppend(events);
      }),
  },
  'nobody takes a dead node over': {
    caughtBy: 'liveness',
    plant: () => patch(Watch, 'look', async () => {}),
  },
  'a node that comes back keeps its copies': {
    caughtBy: 'no-leak',
    plant: () => patch(SimBackend, 'list', async () => []),
  },
  ...LAYER_BUGS,
  ...QUOTA_BUGS,
};
