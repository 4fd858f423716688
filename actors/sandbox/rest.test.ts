import t from 'tap';
import { accepted, created, exec, finished, given, ready } from '../testing/given.js';
import { beforeStep, decidePause } from './decide-rest.js';
import { stopped } from './endings.js';
import { dueEvent } from './expiry.js';

const paused = (requestId) => ({ type: 'paused', reason: 'asked', requestId });
const woken = { type: 'woken', reason: '' };
const held = { type: 'held', from: 1, reason: 'short' };
const types = (events) => events.map(({ type }) => type);
const due = (state, nowMs) => dueEvent(state, nowMs, 0, []);

t.test('a late copy of a pause does not freeze a sandbox that has woken', async (t) => {
  const state = given(created(), ready, paused('a'), paused('b'), woken, accepted(1));
  t.same([...decidePause(state, 'a', 'asked'), ...decidePause(state, 'b', 'asked')], []);
  t.same(decidePause(state, 'c', 'asked'), [paused('c')]);
  t.same(decidePause(given(created(), ready, stopped('x')), 'c', 'asked'), []);
});

t.test(
  'a step wakes, and is held only if it needs memory and nothing in its sandbox is running',
  async (t) => {
    const idle = given(created(), ready);
    t.same(types(beforeStep(given(created(), ready, paused('a')), exec('x'), null)), ['woken']);
    t.same(types(beforeStep(given(created(), ready, paused('a')), exec('x'), 'short')), ['woken', 'held']);
    t.same(beforeStep(idle, exec('x'), 'short'), [held]);
    t.same(beforeStep(idle, { kind: 'kill-all' }, 'short'), []);
    t.same(beforeStep(given(created(), ready, accepted(1)), exec('x'), 'short'), []);
  },
);

t.test('a pause stops the idle and lifetime clocks, and has a limit of its own', async (t) => {
  const timed = created({ options: { idleTimeoutMs: 500, lifetimeMs: 600, pausedTimeoutMs: 5000 } });
  const asleep = [timed, ready, 400, paused('a')];
  t.equal(due(given(...asleep), 5399), null);
  t.match(due(given(...asleep), 5400), { error: { code: 'expired', message: /pausedTimeoutMs/ } });
  t.equal(due(given(...asleep, 4400, woken), 4599), null);
  t.match(due(given(...asleep, 4400, woken), 4600), { error: { message: /lifetimeMs/ } });
});

t.test('time spent held is not charged, nor twice if it was paused too', async (t) => {
  const history = [created({ options: { lifetimeMs: 600 } }), ready, 100, held, accepted(1)];
  const lifted = { type: 'hold-lifted', reason: '' };
  t.equal(due(given(...history), 9000), null);
  const after = given(...history, 2000, paused('a'), 3000, woken, 9100, lifted, finished(1));
  t.equal(due(after, 9599), null);
  t.match(due(after, 9600), { reason: 'expired' });
});

t.test('only pauseAfterMs pauses an idle sandbox, and never a busy one', async (t) => {
  const opted = created({ options: { pauseAfterMs: 100 } });
  t.equal(due(given(created(), ready), 3_600_000), null);
  t.equal(due(given(opted, ready), 99), null);
  t.match(due(given(opted, ready), 100), { type: 'paused' });
  t.equal(due(given(opted, ready, accepted(1)), 100), null);
});
