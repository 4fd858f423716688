import fc from 'fast-check';
import t from 'tap';
import { errorData } from '../../actors/protocol/errors.js';
import { accepted, created, exec, finished, opened, ready } from '../../actors/testing/given.js';
import { align } from './align.js';
import { commandEnd, timelineOf, trajectoryOf } from './testing/histories.js';
import { verdictOf } from './timeline-verdict.js';
import { endOf, showSpan } from './timeline-words.js';
import { Timeline } from './timeline.js';

const ended = (reason, code, extras?) => ({ type: 'ended', reason, error: errorData(code, 'Why.', extras) });
const failed = (number, code) => ({ type: 'step-finished', number, error: errorData(code, 'Why.') });
const annotated = (values) => ({ type: 'annotated', values });
const stop = ended('stopped', 'stopped');
const outline = ({ rows }: Timeline) =>
  rows.map((row) => (row.type === 'step' ? `${row.number} ${endOf(row).text}` : row.label));

const HISTORY = [
  created(),
  ready,
  accepted(1, { kind: 'spawn', command: 'serve' }),
  accepted(2),
  opened(''),
  commandEnd(2, { exitCode: 3 }),
  { type: 'held', from: 3, reason: 'no room' },
  accepted(3, { kind: 'teleport', to: 'mars' }),
  { type: 'hold-lifted', reason: 'room' },
  finished(3),
  { type: 'reclaimed', what: 'cache', reason: 'no room' },
  ended('lost', 'lost'),
  annotated({ reward: 0 }),
];

t.test('steps and notes are in the order in which they began', async (t) => {
  const { events, ...rest } = trajectoryOf(HISTORY);
  const unknown = { type: 'audited', by: 'x', atMs: 99 };
  const timeline = new Timeline({ ...rest, events: [...events, unknown], outages: [[3.2, 3.5]] });
  t.strictSame(outline(timeline), [
    ...['created', 'ready', '1 outcome-unknown', '2 exit 3', 'node back', 'resumed', 'held', '3 done'],
    ...['released', 'reclaimed', 'lost', 'annotated', 'audited'],
  ]);
  t.equal(timeline.steps[2].title, 'to=mars');
  t.strictSame([999, 1450, 187_000, 7_500_000].map(showSpan), ['999ms', '1.4s', '3m07s', '2h05m']);
});

t.test('a history that comes in pieces gives the same rows, and each change is reported', async (t) => {
  const whole = trajectoryOf(HISTORY);
  for (let cut = 1; cut < whole.events.length; cut++) {
    const timeline = new Timeline({ ...whole, events: whole.events.slice(0, cut) });
    const copy = [...timeline.rows];
    for (const at of timeline.add({ ...whole, events: whole.events.slice(cut) }))
      copy[at] = timeline.rows[at];
    t.strictSame(copy, new Timeline(whole).rows, `cut at ${cut}`);
  }
});

t.test('the verdict claims only what is on record', async (t) => {
  const verdict = (...events) => verdictOf(timelineOf([created(), ready, accepted(1), ...events]));
  const cause = (...events) => verdict(...events).cause;
  t.equal(cause(), null);
  const noted = annotated({ error: errorData('lost', 'Why.') });
  t.equal(
    cause(noted, annotated({ error: null })),
    'platform',
    'as in the lists, which never forget an error',
  );
  t.equal(cause(stop), 'workload', 'a stop is no fault');
  t.equal(cause(failed(1, 'host-memory')), 'platform');
  t.equal(cause(failed(1, 'stalled'), ended('expired', 'expired')), 'platform');
  t.equal(cause(finished(1), ended('expired', 'expired')), 'caller');
  t.equal(cause(ended('evicted', 'disk-full')), 'workload', 'wrecking the sandbox gains nothing');
  t.equal(cause(stop, annotated({ error: errorData('quota', 'Why.') })), 'caller');
  t.equal(cause(stop, annotated({ error: 'platform' })), 'workload');
  t.equal(verdict(stop, annotated({ reward: true })).reward, 1);

  const remember = accepted(2, { kind: 'remember' }, { key: 'turn' });
  const verifier = accepted(3, exec('pytest'), { position: 2 });
  const { findings } = verdict(
    commandEnd(1, { exitCode: 1 }),
    remember,
    verifier,
    commandEnd(3, { exitCode: 127 }),
  );
  t.match(findings, [
    { step: 3, text: /not found/ },
    { step: 1, text: /before the first remembered value/ },
  ]);
});

/** A command is a script, or a script and how it ended. */
function steps(...commands) {
  const events = commands.flatMap((command, at) => {
    const [script, end] = [command].flat();
    return [accepted(at + 1, exec(script)), commandEnd(at + 1, end)];
  });
  return timelineOf([created(), ready, ...events]).steps;
}
const never = () => Promise.reject(new Error('Nothing needs to be fetched.'));

t.test('an extra step shifts nothing, and each kind of difference is told', async (t) => {
  const left = steps('a', 'b', 'c', ['d', { exitCode: 1 }], ['e', { stdout: Buffer.from('1') }], 'f');
  const right = steps(
    'a',
    'extra',
    'b',
    'other',
    'd',
    ['e', { stdout: Buffer.from('2') }],
    ['f', { durationMs: 9 }],
  );
  const { pairs, partsAt } = await align(left, right, never);
  t.strictSame(pairs.map(Object.values), [
    [1, 1, null],
    [null, 2, 'only-right'],
    [2, 3, null],
    [3, 4, 'action'],
    [4, 5, 'outcome'],
    [5, 6, 'output'],
    [6, 7, null],
  ]);
  t.equal(partsAt, 1);
});

t.test('blobs count by their content, since their names are only those of their steps', async (t) => {
  const large = steps(['a', { stdout: { blob: 'step-1-stdout', sizeBytes: 100_000 } }]);
  t.equal((await align(large, large, async () => false)).partsAt, 0);
  t.equal((await align(large, large, async () => true)).partsAt, null);
});

t.test('every step is in one pair, in order', async (t) => {
  const scripts = fc.array(fc.constantFrom('a', 'b', 'c'), { maxLength: 12 });
  const holds = fc.asyncProperty(scripts, scripts, async (ours, theirs) => {
    const { pairs, partsAt } = await align(steps(...ours), steps(...theirs), never);
    const inOrder = (side, of) =>
      pairs.flatMap((pair) => pair[side] ?? []).join() === of.map((_, at) => at + 1).join();
    return (
      inOrder('left', ours) &&
      inOrder('right', theirs) &&
      (partsAt === null) === (ours.join() === theirs.join())
    );
  });
  await t.resolves(fc.assert(holds, { seed: 1 }));
});

t.test('long rollouts with little in common are paired in order', async (t) => {
  const long = (word) => steps('same', ...Array.from({ length: 1500 }, (_, at) => `${word} ${at}`));
  t.match(await align(long('a'), long('b'), never), { inOrder: true, partsAt: 1, pairs: { length: 1501 } });
});
