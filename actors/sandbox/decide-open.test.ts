import t from 'tap';
import { accepted, created, given, opened, ready } from '../testing/given.js';
import { decideOpen } from './decide-open.js';
import { failedToStart, lost, restarted, stopped } from './endings.js';

const open = (state, more) => decideOpen(state, { name: 'run7/task42', token: 'second', ...more });
const nothing = { events: [], create: false };
const create = { events: [], create: true };

t.test('a new name is created, and a retry records nothing', async (t) => {
  t.same(open(null), create);
  for (const ifExists of ['resume', 'fail', 'restart']) {
    t.same(open(given(created(), ready), { token: 'first', ifExists }), nothing);
  }
});

t.test('a second worker takes over, and the first is superseded for ever', async (t) => {
  t.same(open(given(created(), ready)), { events: [opened('second')], create: false });
  const taken = [created(), ready, opened('second')];
  const later = [...taken, restarted, created({ id: 'box2', attempt: 2, token: 'third' })];
  for (const ifExists of ['resume', 'restart']) {
    t.throws(() => open(given(...taken), { token: 'first', ifExists }), { code: 'superseded' });
    t.throws(() => open(given(...later), { token: 'first', ifExists }), { code: 'superseded' });
    t.throws(() => open(given(...later), { token: 'second', ifExists }), { code: 'superseded' });
  }
});

t.test('a delayed open does not fence a worker that came after it was sent', async (t) => {
  const before = given(created(), ready);
  const after = given(created(), ready, opened('third'));
  for (const ifExists of ['resume', 'restart']) {
    const { seen, events } = open(before, { ifExists, seen: '' });
    t.same(events, []);
    t.equal(open(before, { ifExists, seen }).events.length, 1);
    t.same(open(after, { ifExists, seen }).events, []);
  }
});

t.test('ifExists fails or restarts', async (t) => {
  t.throws(() => open(given(created(), ready), { ifExists: 'fail' }), { code: 'already-exists' });
  t.match(open(given(created(), ready), { ifExists: 'restart' }), {
    events: [{ type: 'ended', reason: 'restarted' }],
    create: true,
  });
  t.same(open(given(created(), ready, stopped('x')), { ifExists: 'restart' }), create);
});

t.test('options compare as given, and absent equals null', async (t) => {
  const state = given(created({ options: { env: { A: '1', B: '2' }, cpus: null } }), ready);
  t.equal(open(state, { options: { env: { B: '2', A: '1' } }, labels: { a: 'b' } }).events.length, 1);
  t.throws(() => open(state, { options: { env: { A: '1', B: '3' }, cpus: 1 } }), {
    code: 'diverged',
    details: {
      differences: [
        { field: 'env.B', recorded: '"2"', now: '"3"' },
        { field: 'cpus', recorded: 'nothing', now: '1' },
      ],
    },
  });
});

t.test('an ended sandbox opens for reading, and records nothing', async (t) => {
  t.same(open(given(created(), ready, accepted(1), lost('gone'))), nothing);
  t.same(open(given(created(), stopped('x'))), nothing);
});

t.test(
  'a creation that the platform lost is made again, but one that failed is reported first',
  async (t) => {
    t.same(open(given(created(), lost('gone')), { token: 'first' }), create);
    const failed = given(created(), failedToStart('no room'));
    t.throws(() => open(failed, { token: 'first' }), { code: 'start-failed', blame: 'platform' });
    t.same(open(failed), create);
  },
);

t.test('a failed start gives its advice once', async (t) => {
  for (const cause of ['no room', 'It has no room. Run "rollbox doctor" on its node.']) {
    const { message } = given(created(), failedToStart(cause)).info.error;
    t.match(message, /^[^:]*could not start[.:] [\w ]*no room\. Run "rollbox doctor" on its node\.$/);
  }
});

t.test('attempts are bounded', async (t) => {
  t.throws(() => open(given(created({ attempt: 1000 })), { ifExists: 'restart' }), { code: 'quota' });
});
