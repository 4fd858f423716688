// The requests about credentials. Any node answers them.
import { hashSync } from 'bcryptjs';
import { hasItsProject, requireRight, stampOf } from '../credentials/authority.js';
import { decideIssue, decideRevoke, withOffspring } from '../credentials/decide.js';
import { infoOf, isInForce, type Credential } from '../credentials/records.js';
import type { Random } from '../ports/world.js';
import type { Tree } from '../projects/tree.js';
import {
  CREDENTIAL_LIMITS,
  credentialIdOf,
  HASH_COST,
  type CREDENTIAL_REQUESTS,
} from '../protocol/credentials.js';
import { sha256 } from '../protocol/codec.js';
import { failure } from '../protocol/errors.js';
import type { Request } from '../protocol/operations.js';
import type { Handler, Parts } from './parts.js';

/** Given only a cost, bcrypt would draw a salt past the port. */
function hashOf(secret: string, random: Random): string {
  return hashSync(secret, `$2b$${String(HASH_COST).padStart(2, '0')}$${sha256(random.id()).slice(0, 22)}`);
}

/** The same words whether a project is missing or another's, so that they tell nothing. */
function requireBelow(tree: Tree, project: string, actor: string): string {
  const stamp = tree.isWithin(project, actor) ? stampOf(tree, project) : null;
  if (stamp !== null) return stamp;
  throw failure(
    'not-found',
    `There is no project "${project}" at or below "${actor}". "rollbox project create" makes one.`,
  );
}

async function readAll({ directory, keyring, supervisor }: Parts): Promise<Tree> {
  await directory.ruleOutStaleReads();
  await keyring.records.catchUp();
  await supervisor.projects.refresh();
  return supervisor.projects.tree;
}

const issue: Handler<'credential-issue'> = async (parts, actor, request, holder) => {
  const { context, keyring } = parts;
  const project = request.project ?? actor;
  const projectStamp = requireBelow(await readAll(parts), project, actor);
  // Before anything is stored, so that a cluster which cannot enforce a credential never has one.
  await keyring.awaitGate();
  const issuedAtMs = Math.round(context.clock.nowMs());
  const wanted: Credential = {
    id: credentialIdOf(request.secret),
    hash: '',
    project,
    projectStamp,
    readOnly: request.readOnly ?? false,
    label: request.label ?? '',
    issuedBy: holder?.id ?? null,
    issuedAtMs,
    expiresAtMs: request.expiresInMs == null ? null : issuedAtMs + Math.ceil(request.expiresInMs),
    revokedAtMs: null,
  };
  let hash: string | null = null;
  await keyring.commit((all) => {
    // Hashing takes milliseconds, so neither a repeat nor a refusal pays for it.
    if (decideIssue(all, wanted).length === 0) return [];
    hash ??= hashOf(request.secret, context.random);
    return decideIssue(all, { ...wanted, hash });
  });
  await keyring.awaitGate();
  const stored = keyring.records.get(wanted.id);
  if (!stored) throw failure('unavailable', 'The journal gave a stale answer. Try again.');
  return { credential: infoOf(stored) };
};

const list: Handler<'credential-list'> = async (parts, actor, request) => {
  const tree = await readAll(parts);
  const project = request.project ?? actor;
  if (project !== actor) requireBelow(tree, project, actor);
  const nowMs = parts.context.clock.nowMs();
  const rest = parts.keyring.records
    .all()
    .filter((one) => isInForce(one, nowMs) && hasItsProject(tree, one))
    .filter((one) => tree.isWithin(one.project, project) && one.id > (request.after ?? ''))
    .sort((left, right) => (left.id < right.id ? -1 : 1));
  const page = rest.slice(0, CREDENTIAL_LIMITS.pageRows);
  return {
    credentials: page.map(infoOf),
    next: page.length < rest.length ? (page.at(-1)?.id ?? null) : null,
  };
};

function doomedBy(
  all: readonly Credential[],
  tree: Tree,
  actor: string,
  { id, project }: Request<'credential-revoke'>,
  holder: Credential | null,
): Credential[] {
  if (project != null) requireBelow(tree, project, actor);
  const named = all.filter((one) =>
    project == null
      ? one.id === id && tree.isWithin(one.project, actor)
      : tree.isWithin(one.project, project),
  );
  if (id != null && named.length === 0) {
    throw failure(
      'not-found',
      `There is no credential ${id} at or below "${actor}". "rollbox credential ls" lists them.`,
    );
  }
  if (holder) {
    if (id !== holder.id) requireRight(holder, 'write', 'credential-revoke');
    // Else whoever was handed a credential could revoke its issuer's.
    const own = new Set(withOffspring(all, new Set([holder.id])));
    const peer = named.find((one) => one.project === holder.project && !own.has(one));
    if (peer) {
      throw failure(
        'denied',
        `Credential ${peer.id} is of your own project, and does not stem from yours. Ask whoever holds the project above.`,
      );
    }
  }
  return withOffspring(all, new Set(named.map((one) => one.id)));
}

const revoke: Handler<'credential-revoke'> = async (parts, actor, request, holder) => {
  const { directory, keyring, supervisor } = parts;
  await directory.ruleOutStaleReads();
  let doomed: Credential[] = [];
  await keyring.commit(async (all) => {
    await supervisor.projects.refresh();
    doomed = doomedBy(all, supervisor.projects.tree, actor, request, holder);
    return decideRevoke(doomed);
  });
  // Whoever revokes itself could not hear the reply afterwards. The gate finds out by itself.
  if (!doomed.some(({ id }) => id === holder?.id)) await keyring.spread();
  return { revoked: doomed.length };
};

export const CREDENTIAL_HANDLERS: { readonly [O in keyof typeof CREDENTIAL_REQUESTS]: Handler<O> } = {
  'credential-issue': issue,
  'credential-list': list,
  'credential-revoke': revoke,
  'credential-self': async (_parts, _actor, _request, holder) => ({ credential: holder && infoOf(holder) }),
};
