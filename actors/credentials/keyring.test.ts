import t from 'tap';
import { CREDENTIAL_LIMITS, credentialIdOf, parseToken, tokenOf } from '../protocol/credentials.js';
import { REQUESTS } from '../protocol/operations.js';
import { RIGHTS } from '../protocol/rights.js';
import { memoryContext } from '../testing/memory.js';
import { decideIssue, decideRevoke, withOffspring } from './decide.js';
import { Keyring } from './keyring.js';
import type { Credential } from './records.js';

const credential = (id: string, rest: Partial<Credential> = {}): Credential => ({
  id,
  hash: 'hash',
  project: 'team',
  projectStamp: 'stamp',
  readOnly: false,
  label: '',
  issuedBy: null,
  issuedAtMs: 1000,
  expiresAtMs: null,
  revokedAtMs: null,
  ...rest,
});

/** Nodes on one journal, and a clock that the test moves. */
function cluster(count: number) {
  const context = memoryContext();
  const time = { nowMs: 1000 };
  context.clock.nowMs = context.clock.monotonicMs = () => time.nowMs;
  return { context, time, nodes: Array.from({ length: count }, () => new Keyring(context as never)) };
}

const issue = (node: Keyring, id: string, rest?: Partial<Credential>) =>
  node.commit((all) => decideIssue(all, credential(id, rest)));
const revoke = (node: Keyring, id: string) =>
  node.commit((all) => decideRevoke(withOffspring(all, new Set([id]))));

await t.test('every operation has a right', async (t) => {
  t.strictSame(Object.keys(RIGHTS).sort(), Object.keys(REQUESTS).sort());
});

await t.test('a token is read back, and a damaged one is named without being shown', async (t) => {
  const secret = 's'.repeat(48);
  const login = { project: 'team--1', id: credentialIdOf(secret), secret };
  const token = tokenOf(login);
  t.strictSame([token, 'f00d', undefined].map(parseToken), [login, null, null]);
  for (const bad of [token.slice(0, -1), `${token}\n`, `${token}.x`, token.replace('team', '*'), 'rbx1.'])
    t.throws(() => parseToken(bad), { code: 'denied', message: /^(?!.*sss).*damaged/ });
});

await t.test('a credential never outlasts its issuer', async (t) => {
  const all = [credential('a', { expiresAtMs: 5000 })];
  const ends = [null, 9000, 3000].map(
    (expiresAtMs) =>
      decideIssue(all, credential('b', { issuedBy: 'a', expiresAtMs }))[0].credential.expiresAtMs,
  );
  t.strictSame(ends, [5000, 5000, 3000]);
  t.throws(() => decideIssue(all, credential('b', { issuedBy: 'a', issuedAtMs: 5000 })), { code: 'denied' });
});

await t.test('a repeat issues nothing, and a late one does not undo a revocation', async (t) => {
  t.strictSame(decideIssue([credential('a')], credential('a', { issuedAtMs: 2000 })), []);
  for (const known of [{ revokedAtMs: 1500 }, { project: 'other' }, { readOnly: true }])
    t.throws(() => decideIssue([credential('a', known)], credential('a')), { code: 'invalid' });
});

await t.test('the limits hold, and one family cannot use up the cluster', async (t) => {
  const many = (count: number, issuer: (at: number) => string | null) =>
    Array.from({ length: count }, (_, at) => credential(`c${at}`, { issuedBy: at ? issuer(at) : null }));
  const family = many(CREDENTIAL_LIMITS.family, () => 'c0');
  t.throws(() => decideIssue(family, credential('x', { issuedBy: 'c7' })), { code: 'quota', message: /c0/ });
  t.equal(decideIssue([...family, credential('y')], credential('x', { issuedBy: 'y' })).length, 1);
  const chain = many(CREDENTIAL_LIMITS.depth + 1, (at) => `c${at - 1}`);
  t.equal(decideIssue(chain, credential('x', { issuedBy: chain.at(-2)!.id })).length, 1);
  t.throws(() => decideIssue(chain, credential('x', { issuedBy: chain.at(-1)!.id })), { code: 'quota' });
  t.throws(
    () =>
      decideIssue(
        many(CREDENTIAL_LIMITS.total, () => null),
        credential('x'),
      ),
    { code: 'quota' },
  );
});

await t.test('nothing survives a revocation that it raced with on another node', async (t) => {
  for (const order of [
    [0, 1],
    [1, 0],
  ]) {
    const { nodes, time } = cluster(2);
    await issue(nodes[0], 'a');
    const acts = [() => issue(nodes[0], 'b', { issuedBy: 'a' }), () => revoke(nodes[1], 'a')];
    await Promise.allSettled(order.map((at) => acts[at]()));
    time.nowMs += 500;
    for (const node of nodes) for (const id of 'ab') await t.rejects(node.require(id), { code: 'denied' });
  }
});

await t.test(
  'the journal stays short, and a node that slept through a purge misses no revocation',
  async (t) => {
    const { context, nodes, time } = cluster(3);
    const [writer, sleeper, newcomer] = nodes;
    await issue(writer, 'kept');
    await issue(writer, 'doomed');
    await sleeper.require('doomed');
    await revoke(writer, 'doomed');
    for (let at = 0; at < 500; at++) {
      time.nowMs += 200_000;
      await issue(writer, `c${at}`);
      await revoke(writer, `c${at}`);
    }
    t.ok(context.messages.length < 200, `${context.messages.length} of 1003 entries are left`);
    for (const node of [sleeper, newcomer]) {
      t.equal((await node.require('kept')).id, 'kept');
      for (const id of ['doomed', 'c499']) await t.rejects(node.require(id), { code: 'denied' });
    }
  },
);

await t.test('decisions that share an entry see each other, and a refusal spoils no other', async (t) => {
  const { context, nodes } = cluster(1);
  const [node] = nodes;
  const outcomes = await Promise.allSettled([
    issue(node, 'a'),
    issue(node, 'a'),
    issue(node, 'b', { issuedBy: 'a' }),
    revoke(node, 'a'),
    issue(node, 'c', { issuedBy: 'b' }),
    issue(node, 'd'),
  ]);
  t.strictSame(
    outcomes.map(({ reason }) => reason?.code ?? 'ok'),
    ['ok', 'ok', 'ok', 'ok', 'denied', 'ok'],
  );
  t.equal(context.messages.length, 1);
  await t.rejects(node.require('b'), { code: 'denied' });
  await t.resolves(node.require('d'));
});
