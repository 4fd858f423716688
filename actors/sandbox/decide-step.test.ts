import t from 'tap';
import { sha256 } from '../protocol/codec.js';
import { LIMITS } from '../protocol/limits.js';
import { accepted, created, exec, finished, given, opened, ready } from '../testing/given.js';
import { decideAnnotate } from './decide-annotate.js';
import { addressed, decideFinish, decideStep, requireSame } from './decide-step.js';
import { cutShort, decideEnd, evicted, lost, stopped } from './endings.js';

const request = (more) => ({
  name: 'run7/task42',
  id: 'box1',
  token: 'first',
  action: exec('true'),
  ...more,
});
const step = (state, more) => decideStep(state, request(more), LIMITS.journalBytes);

t.test('positions count unkeyed steps, with no gaps', async (t) => {
  const state = given(created(), ready, accepted(1), accepted(2, exec('true'), { key: 'side' }));
  t.same(step(state, { position: 2 }), [accepted(3, exec('true'), { position: 2 })]);
  t.throws(() => step(state, { position: 3 }), { code: 'invalid', message: /the next is 2/ });
});

t.test('only the present token, or none, may act', async (t) => {
  const state = given(created(), ready, opened('second'));
  t.equal(addressed(state, request({ token: 'second' })), state);
  t.equal(addressed(state, request({ token: null })), state);
  t.throws(() => addressed(state, request({ token: 'first' })), { code: 'superseded' });
  t.throws(() => addressed(state, request({ token: 'stranger' })), { code: 'superseded' });
  t.throws(() => addressed(state, request({ token: 'second', id: 'box0' })), { code: 'superseded' });
  t.throws(() => addressed(null, request()), { code: 'not-found' });
});

t.test('a new step on an ended sandbox gets its ending', async (t) => {
  const after = (how) => () => step(given(created(), ready, how), { position: 1 });
  t.throws(after(stopped('x')), { code: 'stopped', blame: 'caller' });
  t.throws(after(lost('x')), { code: 'lost', blame: 'platform' });
  t.throws(after(evicted('x')), { code: 'evicted', blame: 'platform' });
});

t.test('a step that was open at a loss has an unknown outcome, and no late result', async (t) => {
  const state = given(created(), ready, accepted(1), lost('x'));
  t.match(cutShort(state, 1), { code: 'outcome-unknown', blame: 'platform', retryable: false });
  t.same(decideFinish(state, 'box1', 1, { result: { kind: 'none' } }), []);
});

t.test('a second stop records nothing', async (t) => {
  t.same(decideEnd(given(created(), ready, stopped('x')), 'box1', stopped('y')), []);
});

t.test('remember looks without recording, and records in one entry', async (t) => {
  const asked = { key: 'turn-1', action: { kind: 'remember' } };
  t.same(step(given(created(), ready), asked), []);
  t.match(step(given(created(), ready), { ...asked, value: Buffer.from([1]) }), [
    { type: 'step-accepted', number: 1 },
    { type: 'step-finished', number: 1, result: { data: Buffer.from([1]) } },
  ]);
});

t.test('a divergence shows the step, the field and both values', async (t) => {
  t.throws(() => requireSame(accepted(4, exec('pytest -q')), request({ action: exec('pytest -x') })), {
    message:
      'diverged: step 4 of "run7/task42" is not what was recorded.\n' +
      '  command   recorded  "pytest -q"\n' +
      '            now       "pytest -x"\n' +
      "Wrap model calls in remember(), or pass ifExists: 'restart' to begin again.",
  });
  const long = (middle) => exec('a'.repeat(5000) + middle + 'z'.repeat(5000));
  t.throws(() => requireSame(accepted(1, long('ONE')), request({ action: long('TWO') })), {
    message: /^.*\n.{0,300}aONEz.{0,300}\n.{0,300}aTWOz/,
  });
});

t.test('bytes are the same inline and as a blob', async (t) => {
  const stdin = Buffer.from('hello');
  const recorded = accepted(1, exec('cat', { stdin, cwd: null }));
  const as = (text) => request({ action: exec('cat', { stdin: { blob: sha256(text), sizeBytes: 5 } }) });
  t.doesNotThrow(() => requireSame(recorded, as('hello')));
  t.throws(() => requireSame(recorded, as('jello')), { code: 'diverged' });
});

t.test('open steps are bounded, and background ones do not crowd out a kill', async (t) => {
  const many = (kind) => Array.from({ length: 256 }, (_, at) => accepted(at + 1, { kind, command: 'x' }));
  t.throws(() => step(given(created(), ready, ...many('exec')), { key: 'k' }), { code: 'overloaded' });
  const spawned = given(created(), ready, ...many('spawn'));
  t.match(step(spawned, { key: 'k', action: { kind: 'spawn', command: 'x' } }), [
    { type: 'step-accepted' },
    { type: 'step-finished', error: { code: 'quota', blame: 'workload' } },
  ]);
  t.equal(step(spawned, { key: 'k', action: { kind: 'kill-all' } }).length, 1);
});

t.test("a spent journal budget is the workload's fault", async (t) => {
  const flood = {
    ...finished(1),
    result: { kind: 'data', data: { blob: 'b', sizeBytes: LIMITS.journalBytes } },
  };
  for (const since of [[], [stopped('x')]]) {
    const state = given(created(), ready, accepted(1), flood, ...since);
    t.throws(() => step(state, { position: 2 }), { code: 'quota', blame: 'workload' });
  }
});

t.test('annotations are plain, bounded, and recorded only when they change', async (t) => {
  const state = given(created(), ready, stopped('x'), { type: 'annotated', values: { reward: 1 } });
  t.same(decideAnnotate(state, { reward: 1 }), []);
  t.same(decideAnnotate(state, { reward: 0 }), [{ type: 'annotated', values: { reward: 0 } }]);
  t.throws(() => decideAnnotate(state, { at: { when: new Date() } }), { message: /"at.when": a Date/ });
  t.throws(() => decideAnnotate(state, { log: 'x'.repeat(70_000) }), { code: 'invalid' });
});
