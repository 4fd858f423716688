// Credentials as callers see them: the token, its subjects, and the requests that manage them.
import { z } from 'zod';
import { sha256 } from './codec.js';
import { failure } from './errors.js';
import * as field from './fields.js';
import { ID_PATTERN } from './subjects.js';

export const CREDENTIAL_LIMITS = {
  /** In a cluster, counting those that have ended and are still remembered. */
  total: 10_000,
  /** The same, of one that the operator issued and all that stem from it. */
  family: 4000,
  /** How many issuers may stand above a credential. */
  depth: 16,
  labelBytes: 128,
  pageRows: 1000,
} as const;

/** The least that bcrypt allows. A secret is far too random to be guessed, and NATS checks each at every reload. */
export const HASH_COST = 4;

const TOKEN_PREFIX = 'rbx1.';
const CREDENTIAL_ID = /^[0-9a-f]{24}$/;
/** bcrypt reads no more than 72 bytes. */
const SECRET = /^[\w-]{32,64}$/;

/** To NATS, `id` is a user's name and `secret` its password. */
export interface Login {
  readonly project: string;
  readonly id: string;
  readonly secret: string;
}

/** An id follows from its secret, so nobody can choose one that was another's. */
export function credentialIdOf(secret: string): string {
  return sha256(secret).slice(0, 24);
}

export function tokenOf({ project, id, secret }: Login): string {
  return `${TOKEN_PREFIX}${project}.${id}.${secret}`;
}

/** Null for any other kind of token, such as the cluster's. */
export function parseToken(token: string | null | undefined): Login | null {
  if (!token?.startsWith(TOKEN_PREFIX)) return null;
  const [, project = '', id = '', secret = '', ...rest] = token.split('.');
  if (rest.length === 0 && ID_PATTERN.test(project) && SECRET.test(secret) && id === credentialIdOf(secret))
    return { project, id, secret };
  throw failure('denied', 'The token is damaged or cut short. It should read rbx1.PROJECT.ID.SECRET.');
}

/** NATS lets a credential publish under this prefix alone, which is how a node knows who asks. */
export function holderPrefix(id: string): string {
  return `rollbox-as.v1.${id}`;
}

/** And subscribe under this one alone. */
export function holderInboxPrefix(id: string): string {
  return `rollbox-as-inbox.v1.${id}`;
}

/** A `requestSubject`, as the holder of a credential sends it. */
export function holderSubject(id: string, subject: string): string {
  return holderPrefix(id) + subject.slice('rollbox.v1'.length);
}

export function parseHolderSubject(
  subject: string,
): { id: string; project: string; operation: string } | null {
  const [, , id = '', project = '', , operation] = subject.split('.');
  return operation && CREDENTIAL_ID.test(id) && ID_PATTERN.test(project) ? { id, project, operation } : null;
}

/** Whatever keeps a NATS server's users answers here, once that server is in step with the journal. */
export const GATE_SUBJECT = 'rollbox-cluster.v1.gate';

export interface CredentialInfo {
  readonly id: string;
  /** It opens this project, and all below it. */
  readonly project: string;
  readonly readOnly: boolean;
  readonly label: string;
  /** A credential's id, or null for the operator. */
  readonly issuedBy: string | null;
  readonly issuedAtMs: number;
  readonly expiresAtMs: number | null;
}

const credentialId = z.string().regex(CREDENTIAL_ID, "must be a credential's id, which is 24 hex digits");
/** The request's own project, or one below it. */
const project = field.id.nullish();

export const CREDENTIAL_REQUESTS = {
  /** The caller draws the secret, so a repeat issues nothing more and no reply holds a secret. */
  'credential-issue': z.strictObject({
    secret: z.string().regex(SECRET, 'must be 32 to 64 random letters, digits, "-" or "_"'),
    project,
    readOnly: z.boolean().nullish(),
    expiresInMs: field.durationMs.nullish(),
    label: field
      .systemText(CREDENTIAL_LIMITS.labelBytes)
      .regex(/^\P{Cc}*$/u, 'must not contain a control character')
      .nullish(),
  }),
  /** Those in force, of the project and all below it. */
  'credential-list': z.strictObject({ project, after: credentialId.nullish() }),
  /** One credential, or all of a project and those below it. What they issued goes with them. */
  'credential-revoke': z
    .strictObject({ id: credentialId.nullish(), project })
    .refine(({ id, project }) => (id == null) !== (project == null), 'needs either an id or a project'),
  'credential-self': z.strictObject({}),
};

export interface CredentialReplies {
  'credential-issue': { readonly credential: CredentialInfo };
  'credential-list': { readonly credentials: readonly CredentialInfo[]; readonly next: string | null };
  /** Counts those that were revoked a short while ago too, so a repeat gives the same answer. */
  'credential-revoke': { readonly revoked: number };
  /** Null for the operator. */
  'credential-self': { readonly credential: CredentialInfo | null };
}
