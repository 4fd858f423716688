import t from 'tap';
import { accepted, created, finished, given, ready } from '../testing/given.js';
import { crashed, cutShort, stopped } from './endings.js';
import { dueEvent } from './expiry.js';

t.test('histories that cannot have happened are refused', async (t) => {
  t.throws(() => given(ready), /before "created"/);
  t.throws(() => given(created(), accepted(1)), /cannot happen while creating/);
  t.throws(() => given(created(), ready, accepted(2)), /gap or a repeat/);
  t.throws(() => given(created(), ready, accepted(1), finished(1), finished(1)), /not open/);
  t.throws(() => given(created(), ready, stopped('x'), accepted(1)), /cannot happen while ended/);
  t.throws(() => given(created(), created()), /before the last one ended/);
  t.throws(() => given(created(), ready, { type: 'teleported' }), /unknown to this release/);
});

const timed = created({ options: { idleTimeoutMs: 100, lifetimeMs: 1000 } });
const due = (state, nowMs, outages = [], touchedAtMs = 0) =>
  dueEvent(state, nowMs, touchedAtMs, outages)?.error ?? null;

t.test('idle time counts from the last step, or the last look', async (t) => {
  const state = given(timed, ready, accepted(1), 50, finished(1));
  t.equal(due(state, 149), null);
  t.match(due(state, 150), { code: 'expired', blame: 'caller', message: /idle/ });
  t.equal(due(state, 150, [], 51), null);
});

t.test('a running command is not idleness, but a background one is', async (t) => {
  t.equal(due(given(timed, ready, accepted(1)), 999), null);
  t.match(due(given(timed, ready, accepted(1, { kind: 'spawn', command: 'x' })), 100), { code: 'expired' });
});

t.test('an outage of ours counts toward no limit', async (t) => {
  const state = given(timed, ready);
  t.equal(due(state, 5099, [[20, 5020]]), null);
  t.match(due(state, 5100, [[20, 5020]]), { message: /idle/ });
  t.match(due(given(6000, timed, ready), 6100, [[20, 5020]]), { message: /idle/ });
});

t.test('a command that outlasts the lifetime gains nothing by it', async (t) => {
  t.match(due(given(timed, ready, accepted(1)), 1000), { code: 'expired', blame: 'workload' });
  t.match(due(given(timed, ready), 1000, [], 999), {
    code: 'expired',
    blame: 'caller',
    message: /lifetimeMs/,
  });
});

t.test('a crash from inside ends the open steps too, as the workload’s fault', async (t) => {
  const state = given(created(), ready, accepted(1), crashed('its kernel panicked'));
  t.equal(state.info.status, 'failed');
  t.match(cutShort(state, 1), { code: 'crashed', blame: 'workload', message: /its kernel panicked/ });
});

t.test('the record says what runs a VM, through its steps', async (t) => {
  t.equal(
    given(created(), { ...ready, accelerator: 'emulation' }, accepted(1)).info.accelerator,
    'emulation',
  );
  t.equal(given(created(), ready).info.accelerator, null);
});
