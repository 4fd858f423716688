import t from 'tap';
import { failure } from '../../../actors/protocol/errors.js';
import type { CallResult } from '../../client/calls.js';
import { Judge, Trial } from './judge.js';

const LONG_MS = 600_000;
const staying = new AbortController().signal;
const resultOf = (stdout: string) => ({ stdout }) as CallResult;
const failing = (errors: Error[]) => () =>
  new Trial(() => (errors.length > 0 ? Promise.reject(errors.shift()) : Promise.resolve(resultOf('done'))));

t.test("our failures and a full quota are tried again, and the caller's are not", async (t) => {
  const ours = [failure('stalled', 'a'), failure('quota', 'b'), new TypeError('c')];
  t.strictSame(await new Judge().decide('x', failing(ours), LONG_MS, staying), { result: resultOf('done') });
  const theirs = failing([failure('not-found', 'No such image.')]);
  await t.rejects(new Judge().decide('x', theirs, LONG_MS, staying), { code: 'not-found' });
});

t.test('a request that is late is told the last failure', async (t) => {
  const judge = new Judge();
  const trial = new Trial(() => Promise.reject(failure('host-memory', 'The host is short of memory.')));
  t.strictSame(await judge.decide('x', () => trial, 0, staying), { late: 'The host is short of memory.' });
  trial.abandon();
});

t.test(
  'a request that comes again takes over its run, and an equal one beside it gets its own',
  async (t) => {
    const judge = new Judge();
    const runs: ((result: CallResult) => void)[] = [];
    const begin = () => new Trial(() => new Promise((resolve) => runs.push(resolve)));
    t.ok('late' in (await judge.decide('x', begin, 0, staying)));
    const verdicts = ['y', 'x', 'x'].map((digest) => judge.decide(digest, begin, LONG_MS, staying));
    runs.forEach((finish, index) => finish(resultOf(`run ${index}`)));
    t.strictSame(
      await Promise.all(verdicts),
      ['run 1', 'run 0', 'run 2'].map((stdout) => ({ result: resultOf(stdout) })),
    );
  },
);

t.test('a caller that hangs up abandons its run', async (t) => {
  const leaving = new AbortController();
  let given!: AbortSignal;
  const begin = () => new Trial((signal) => new Promise(() => (given = signal)));
  const verdict = new Judge().decide('x', begin, LONG_MS, leaving.signal);
  t.notOk(given.aborted);
  leaving.abort();
  await verdict;
  t.ok(given.aborted);
});
