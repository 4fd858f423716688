// Each check is shown to fail: the evidence of a good run is doctored in one place, and exactly that is found.
import t from 'tap';
import { judge, CHECKS } from './judge.js';
import { reportOn } from './report.js';

const GRACE_MS = 8000;
const error = (code, blame = 'platform') => ({ code, blame, message: code });
const step = (id, answer, more = {}) => ({
  ...{ id, counted: true, caller: 'a-1', holder: 'a-1', answer, error: null },
  ...more,
});
const entry = (counter, atMs, ...events) => {
  const own = !events.includes('fenced') && !events.includes('swept');
  return { node: 'node2', counter, atMs, own, events };
};
const fault = (kind, victim, fromMs, toMs) => ({ kind, victim, begunAtMs: fromMs, fromMs, toMs });

/** "kept" changes workers and is stopped. "gone" is lost in its second step, when frozen node2 is taken over. */
function goodRun() {
  const kept = { worker: 'a-1', rollout: 'kept', sandbox: 'k' };
  const gone = { worker: 'a-1', rollout: 'gone', sandbox: 'g' };
  return {
    graceMs: GRACE_MS,
    faults: [fault('owner-frozen', 'node2', 1100, 12_000)],
    told: [
      { ...kept, type: 'answer', step: '1', answer: 'exited 0 [1 11] aa' },
      { ...kept, type: 'error', step: '2', error: error('superseded', 'caller') },
      { ...kept, worker: 'a-2', type: 'answer', step: '1', answer: 'exited 0 [1 11] aa' },
      { ...kept, type: 'settled' },
      { ...gone, type: 'answer', step: '1', answer: 'exited 0 [1 33] cc' },
      { ...gone, type: 'error', step: '2', error: error('outcome-unknown') },
      { ...gone, type: 'settled' },
    ],
    counters: { k: ['1 11', '2 22'], g: ['1 33', '2 44'] },
    trajectories: [
      {
        ...{ sandbox: 'k', rollout: 'kept', node: 'node1', createdAtMs: 500, holders: ['a-1', 'a-2'] },
        steps: [
          step('1', 'exited 0 [1 11] aa'),
          step('2', 'exited 0 [2 22] bb', { caller: 'a-2', holder: 'a-2' }),
        ],
        end: { reason: 'stopped', atMs: 11_000, error: error('stopped', 'caller') },
      },
      {
        ...{ sandbox: 'g', rollout: 'gone', node: 'node2', createdAtMs: 500, holders: ['a-1'] },
        steps: [step('1', 'exited 0 [1 33] cc'), step('2', null)],
        end: { reason: 'lost', atMs: 10_100, error: error('lost') },
      },
    ],
    journalFlaws: [],
    nodeEntries: [
      entry(0, 0, 'started'),
      entry(1, 1000),
      entry(2, 10_000, 'fenced'),
      entry(3, 10_200, 'swept'),
      entry(4, 12_100, 'started'),
    ],
    crashes: [],
    stalls: [],
    leaks: [],
  };
}

const kept = (run) => run.trajectories[0];
const gone = (run) => run.trajectories[1];
const neverFenced = (run) => run.nodeEntries.splice(2);
const lose = (trajectory) => Object.assign(trajectory.end, { reason: 'lost', error: error('lost') });

// prettier-ignore
const FORBIDDEN = [
  ['ran-twice', 'a counter has a step twice', (run) => run.counters.k.push('1 55')],
  ['ran-twice', 'the step in flight in a lost sandbox ran again', (run) => run.counters.g.push('2 55')],
  ['ran-unrecorded', 'a step ran that was never accepted', (run) => run.counters.k.push('3 55')],
  ['ran-unrecorded', 'a sandbox has no journal', (run) => (run.counters.x = ['1 55'])],
  ['step-lost', 'an acknowledged result is not in the journal', (run) => (gone(run).steps[0].answer = null)],
  ['step-lost', 'an acknowledged sample is not in the journal', (run) => run.told.push({ ...run.told[0], step: 'turn-1' })],
  ['step-changed', 'a replay gave other output', (run) => (run.told[2].answer = 'exited 0 [1 11] zz')],
  ['false-result', 'a kill is recorded as a result', (run) => (kept(run).steps[1].answer = 'signaled null [2 22] bb')],
  ['false-result', 'a result comes from no run', (run) => run.counters.k.pop()],
  ['wrong-error', 'a loss is blamed on the workload', (run) => (gone(run).end.error.blame = 'workload')],
  ['wrong-error', 'a worker is told that it is to blame', (run) => (run.told[5].error.blame = 'caller')],
  ['wrong-error', 'a step that was accepted is said not to have begun', (run) => (run.told[5].error.code = 'lost')],
  ['wrong-error', 'a recorded result is said to be unknown', (run) => (run.told[5].step = '1')],
  ['wrong-error', 'a live sandbox is said to be lost', (run) => Object.assign(run.told[1], { step: '3', error: error('lost') })],
  ['wrong-error', 'the last worker is said to be superseded', (run) => (run.told[1].worker = 'a-2')],
  ['wrong-error', 'a replay diverges', (run) => (run.told[1].error.code = 'diverged')],
  ['wrong-error', 'a step ends in an internal error', (run) => Object.assign(kept(run).steps[1], { answer: null, error: error('internal') })],
  ['worker-not-fenced', 'a superseded worker adds a step', (run) => (kept(run).steps[1].caller = 'a-1')],
  ['unexplained-end', 'a sandbox is lost on a healthy node', (run) => lose(kept(run))],
  ['unexplained-end', 'a sandbox is lost with its daemon', (run) => [neverFenced(run), (run.faults[0].kind = 'daemon-killed')]],
  ['unexplained-end', 'a sandbox is lost after its node is back', (run) => (gone(run).end.atMs = 13_000)],
  ['unexplained-end', 'its machine died before it was made', (run) => [neverFenced(run), (run.faults = [fault('machine-dies', 'node2', 0, 400)])]],
  ['unexplained-end', 'a sandbox is evicted', (run) => (kept(run).end.reason = 'evicted')],
  ['early-takeover', 'a node is fenced within its grace time', (run) => (run.nodeEntries[1].atMs = 5000)],
  ['early-takeover', 'a node is fenced for an outage of NATS', (run) => (run.faults = [fault('nats-outage', 'all servers', 1100, 9500)])],
  ['early-takeover', 'a node is fenced as soon as NATS has a leader again', (run) => (run.faults = [fault('nats-outage', 'all servers', 1100, 1500)])],
  ['journal-flawed', 'a journal has a gap', (run) => run.journalFlaws.push('a gap')],
  ['unsettled', 'a sandbox never ends', (run) => (kept(run).end = null)],
  ['unsettled', 'a worker never hears the end', (run) => run.told.pop()],
  ['unsettled', 'the run stalls', (run) => run.stalls.push('waited in vain')],
  ['unsettled', 'the journals cannot be read', (run) => (run.trajectories = null)],
  ['crashed', 'a daemon ends by itself', (run) => run.crashes.push('node1 ended')],
  ['leaked', 'a loop device is left', (run) => run.leaks.push('loop device /dev/loop7')],
];

// prettier-ignore
const ALLOWED = [
  ['a good run', () => {}],
  ['a step of unknown outcome did not run', (run) => run.counters.g.pop()],
  ['a starved node misses its grace time with no fault', (run) => (run.faults = [])],
  ['a machine is back before anybody takes it over', (run) => [neverFenced(run), (run.faults[0].kind = 'machine-dies')]],
  ['a node stays silent for a grace time beside an outage', (run) => {
    run.faults.push(fault('nats-outage', 'all servers', 1100, 1500));
    run.nodeEntries.push({ ...entry(0, 1900, 'started'), node: 'node1' });
  }],
  ['the fence was compacted away unseen', (run) => run.nodeEntries.splice(2, 2)],
  ['the host ran out of memory, and said so', (run) => {
    Object.assign(kept(run).steps[1], { answer: null, error: error('host-memory') });
    run.told[1].error = error('host-memory');
  }],
];

function checksFailedAfter(doctor) {
  const run = goodRun();
  doctor(run);
  return judge(run).map(({ check }) => check);
}

for (const [check, what, doctor] of FORBIDDEN)
  t.same(checksFailedAfter(doctor), [check], `${check}: ${what}`);
for (const [what, doctor] of ALLOWED) t.same(checksFailedAfter(doctor), [], `allowed: ${what}`);
t.same([...new Set(FORBIDDEN.map(([check]) => check))], CHECKS, 'every check has been made to fail');

t.test('the report counts what was judged', async (t) => {
  t.has(reportOn(goodRun()), {
    ...{ sandboxes: { lost: 1, stopped: 1 }, stepsAcknowledged: 2, stepsReplayed: 1, commandsRun: 4 },
    ...{ errors: { 'outcome-unknown': 1, superseded: 1 }, takeovers: 1, bystanderTakeovers: 0 },
  });
  t.equal(reportOn({ ...goodRun(), faults: [] }).bystanderTakeovers, 1);
});
