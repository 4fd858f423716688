import t from 'tap';
import { failure } from '../../actors/protocol/errors.js';
import type { Client } from '../client/client.js';
import { Callers } from './callers.js';
import { GATEWAY_LIMITS } from './limits.js';

const ignore = (): void => {};

function fakeCallers() {
  const [dialled, closed]: string[][] = [[], []];
  const callers = new Callers(async (token) => {
    dialled.push(token);
    if (token.startsWith('wrong')) throw failure('denied', 'No.');
    return { status: async () => ({}), close: async () => closed.push(token) } as unknown as Client;
  });
  const fill = (word: string) =>
    Array.from({ length: GATEWAY_LIMITS.credentials }, (_, at) => callers.lease(`${word} ${at}`, ignore));
  return { callers, dialled, closed, fill };
}

await t.test('past the limit, only a credential that nobody holds makes way', async (t) => {
  const { callers, dialled, closed, fill } = fakeCallers();
  const leases = fill('good');
  await Promise.all(leases.map(({ client }) => client));
  t.throws(() => callers.lease('late', ignore), { code: 'overloaded' });
  await callers.lease('good 0', ignore).client;
  t.equal(
    dialled.length,
    GATEWAY_LIMITS.credentials,
    'one that is in use is still served, on its connection',
  );
  leases[0].release();
  leases[7].release();
  await callers.lease('late', ignore).client;
  t.strictSame(closed, ['good 7']);
});

await t.test('wrong credentials keep no place', async (t) => {
  const { callers, fill } = fakeCallers();
  await Promise.allSettled(fill('wrong').map(({ client }) => client));
  await t.resolves(callers.lease('good', ignore).client);
});
