import t from 'tap';
import { accepted, created, given, ready } from '../testing/given.js';
import { decideDeadline } from './deadline.js';
import { stopped } from './endings.js';
import { dueEvent } from './expiry.js';

const set = (inMs, more = {}) => ({
  type: 'deadline-set',
  inMs,
  action: 'stop',
  caller: '',
  requestId: 'a',
  ...more,
});
const due = (state, nowMs, outages = []) => dueEvent(state, nowMs, 0, outages);
const timed = (more = {}) => created({ options: { deadlineMs: 1000, ...more } });
const ask = (state, nowMs, request) => decideDeadline(state, { requestId: 'b', ...request }, nowMs);

t.test('a deadline runs from when the sandbox is ready, and leaves our outages out', async (t) => {
  const state = given(timed(), 500, ready);
  t.equal(due(state, 1499), null);
  t.match(due(state, 1500), {
    reason: 'expired',
    error: { blame: 'caller', message: /deadline of 1000 ms/ },
  });
  t.equal(due(state, 1799, [[600, 900]]), null);
  t.ok(due(state, 1800, [[600, 900]]));
  t.match(due(given(timed(), ready, accepted(1)), 1000), { error: { blame: 'workload' } }, 'mid-command');
});

t.test('it can be moved either way, or taken away', async (t) => {
  t.ok(due(given(timed(), ready, 100, set(50)), 150));
  t.equal(due(given(timed(), ready, 100, set(5000)), 5099), null);
  t.equal(due(given(timed(), ready, set(null)), 60_000), null);
});

t.test('it starts afresh after a pause or a hold', async (t) => {
  const begun = [timed({ onDeadline: 'pause' }), ready, 1000];
  const pause = due(given(...begun), 1000);
  t.match(pause, { type: 'paused' });
  t.equal(due(given(...begun, pause), 9000), null);
  const held = { type: 'held', from: 1, reason: '' };
  for (const [stop, type] of [
    [pause, 'woken'],
    [held, 'hold-lifted'],
  ]) {
    const state = given(...begun, stop, 9000, { type, reason: '' });
    t.same([due(state, 9999), due(state, 10_000)], [null, pause]);
  }
});

t.test('what a request records', async (t) => {
  const state = given(timed({ onDeadline: 'pause' }), ready);
  t.match(ask(state, 0, { inMs: 5 }), [{ inMs: 5, action: 'pause' }], 'the action stays');
  t.same(ask(state, 400, { inMs: 600, onlyLater: true }), []);
  t.equal(ask(state, 400, { inMs: 601, onlyLater: true }).length, 1);
  t.same(ask(given(created(), ready), 0, { inMs: 5, onlyLater: true }), [], 'none is later than any');
  const moved = given(timed(), ready, set(5), set(9000, { requestId: 'c' }));
  t.same(ask(moved, 0, { inMs: 5, requestId: 'a' }), [], 'a late copy cuts nothing short');
  t.throws(() => ask(given(timed(), ready, stopped('x')), 0, { inMs: 5 }), { code: 'stopped' });
});
