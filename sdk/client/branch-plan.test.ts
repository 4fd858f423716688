import t from 'tap';
import { errorData } from '../../actors/protocol/errors.js';
import { planOf } from './branch-plan.js';

const start = (number: number, atMs: number, kind = 'exec', command = 'true') => ({
  type: 'step-accepted',
  number,
  atMs,
  action: { kind, command },
});
const end = (number: number, atMs: number, error: object | null = null) => ({
  type: 'step-finished',
  number,
  atMs,
  error,
});

function moves(events: object[], at: number, more = {}): string {
  const trajectory = { sandbox: { name: 'box' }, events, cursor: 0 } as never;
  return planOf(trajectory, { at, toTheEnd: false, ...more })
    .map((move) =>
      move.type === 'await' ? `await ${move.step.number}` : `+${move.gapMs} start ${move.step.number}`,
    )
    .join(', ');
}

t.test('a long pause is kept for longer where a process may have been waited for', async (t) => {
  const after = (command: string) => [
    start(1, 0, 'shell', command),
    end(1, 10),
    start(2, 60_000),
    end(2, 60_010),
  ];
  t.equal(moves(after('a && b 2>&1 &>c'), 2), '+0 start 1, await 1, +1000 start 2, await 2');
  t.equal(moves(after('serve &'), 2), '+0 start 1, await 1, +10000 start 2, await 2');
  t.equal(moves(after('serve &'), 2, { gapMaxMs: 1e6 }), '+0 start 1, await 1, +59990 start 2, await 2');
  const sampled = [
    start(1, 0, 'spawn'),
    start(2, 2000, 'remember'),
    end(2, 2000),
    start(3, 3000),
    end(3, 3010),
  ];
  t.equal(moves(sampled, 3), '+0 start 1, +0 start 2, +3000 start 3, await 3');
});

t.test('the moment after a step', async (t) => {
  const overlapped = [start(1, 0), start(2, 0), end(2, 0), start(3, 0), end(1, 0), end(3, 0)];
  t.equal(moves(overlapped, 0), '');
  t.equal(moves(overlapped, 1), '+0 start 1, await 1');
  t.equal(moves(overlapped, 2), '+0 start 1, +0 start 2, await 2');
  t.equal(moves([start(1, 0, 'spawn'), end(1, 0), start(2, 0)], 1), '+0 start 1, await 1');
  t.equal(moves([start(1, 0, 'spawn'), start(2, 0), end(1, 0)], 1), '+0 start 1');
  const queued = [start(1, 0, 'shell'), start(2, 0, 'shell'), end(1, 0), end(2, 0)];
  t.equal(moves(queued, 2), '+0 start 1, await 1, +0 start 2, await 2');
});

t.test("the platform's error stops a history, unless the step could change nothing", async (t) => {
  const failed = (kind: string) => [start(1, 0, kind), end(1, 0, errorData('host-memory', 'Killed.'))];
  t.throws(() => moves(failed('exec'), 1), /step 1 ended with host-memory/);
  t.equal(moves(failed('read'), 1), '+0 start 1, await 1');
});
