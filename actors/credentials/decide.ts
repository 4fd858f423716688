// What may be issued, and what a revocation takes with it. Pure.
import { CREDENTIAL_LIMITS } from '../protocol/credentials.js';
import { failure, type RollboxError } from '../protocol/errors.js';
import { isInForce, type Credential, type CredentialEvent } from './records.js';

export function ended(): RollboxError {
  return failure(
    'denied',
    'This credential was revoked or has expired, or its project is gone. Ask its issuer for another.',
  );
}

/** Gives a credential's id, then its issuer's, and so on, as far as they are remembered. */
function chainsIn(all: readonly Credential[]): (id: string) => string[] {
  const issuers = new Map(all.map(({ id, issuedBy }) => [id, issuedBy]));
  return (id) => {
    const chain = [id];
    for (let next = issuers.get(id); next && !chain.includes(next); next = issuers.get(next))
      chain.push(next);
    return chain;
  };
}

/** The credentials with these ids, and all that stem from them. */
export function withOffspring(all: readonly Credential[], ids: ReadonlySet<string>): Credential[] {
  const chainOf = chainsIn(all);
  return all.filter(({ id }) => chainOf(id).some((link) => ids.has(link)));
}

function full(what: string): RollboxError {
  return failure('quota', `${what} Revoke some: each stops counting 10 minutes after its end.`);
}

/** The caller has seen to it that the project is the issuer's, or below it. */
export function decideIssue(all: readonly Credential[], wanted: Credential): CredentialEvent[] {
  const nowMs = wanted.issuedAtMs;
  const known = all.find(({ id }) => id === wanted.id);
  if (known) {
    const same = (['project', 'projectStamp', 'readOnly', 'issuedBy'] as const).every(
      (field) => known[field] === wanted[field],
    );
    if (same && known.revokedAtMs === null) return [];
    throw failure(
      'invalid',
      'That secret has been used for another credential, or a revoked one. Draw a new one.',
    );
  }
  if (all.length >= CREDENTIAL_LIMITS.total)
    throw full(`The cluster has ${CREDENTIAL_LIMITS.total} credentials, which is the limit.`);
  if (wanted.issuedBy === null) return [{ type: 'issued', credential: wanted }];

  // Decided on the same records as the append, so nothing outlives a revocation that it raced with.
  const issuer = all.find(({ id }) => id === wanted.issuedBy);
  if (!issuer || !isInForce(issuer, nowMs)) throw ended();
  const chain = chainsIn(all)(issuer.id);
  if (chain.length > CREDENTIAL_LIMITS.depth) {
    throw failure(
      'quota',
      `A credential can have at most ${CREDENTIAL_LIMITS.depth} issuers above it. Issue it from one higher up.`,
    );
  }
  if (
    all.length >= CREDENTIAL_LIMITS.family &&
    withOffspring(all, new Set(chain)).length >= CREDENTIAL_LIMITS.family
  )
    throw full(`${CREDENTIAL_LIMITS.family} credentials stem from ${chain.at(-1)}, which is the limit.`);
  const endMs = Math.min(wanted.expiresAtMs ?? Infinity, issuer.expiresAtMs ?? Infinity);
  return [{ type: 'issued', credential: { ...wanted, expiresAtMs: endMs === Infinity ? null : endMs } }];
}

/** The records as a later decision in the same entry must see them. */
export function evolve(all: readonly Credential[], event: CredentialEvent, nowMs: number): Credential[] {
  if (event.type === 'issued') return [...all, event.credential];
  const ids = new Set(event.ids);
  return all.map((credential) =>
    ids.has(credential.id) ? { ...credential, revokedAtMs: nowMs } : credential,
  );
}

export function decideRevoke(doomed: readonly Credential[]): CredentialEvent[] {
  const ids = doomed.filter(({ revokedAtMs }) => revokedAtMs === null).map(({ id }) => id);
  return ids.length > 0 ? [{ type: 'revoked', ids }] : [];
}
