// `client.credentials`.
import { check } from '../../actors/protocol/check.js';
import { CREDENTIAL_REQUESTS, tokenOf, type CredentialInfo } from '../../actors/protocol/credentials.js';
import * as field from '../../actors/protocol/fields.js';
import type { Replies } from '../../actors/protocol/operations.js';
import { onlySignal, takeSignal } from './arguments.js';
import type { Link } from './link.js';
import { allPages, askChecked } from './requests.js';
import type { WaitOptions } from './types.js';

export interface IssueOptions extends WaitOptions {
  /** The client's own project, which is the default, or one below it. */
  readonly project?: string;
  readonly readOnly?: boolean;
  /** It never outlasts the credential that issues it. */
  readonly expiresInMs?: number;
  /** For people: whose it is, or what for. */
  readonly label?: string;
}

export interface IssuedCredential extends CredentialInfo {
  /** For `connect({ token })` or ROLLBOX_TOKEN. It cannot be asked for again. */
  readonly token: string;
}

const issueOptions = CREDENTIAL_REQUESTS['credential-issue'].omit({ secret: true });
const listOptions = CREDENTIAL_REQUESTS['credential-list'].omit({ after: true });

export class Credentials {
  readonly #link: Link;

  /** @internal */
  constructor(link: Link) {
    this.#link = link;
  }

  /** Resolves once the token works. */
  async issue(options?: IssueOptions): Promise<IssuedCredential> {
    const [signal, rest] = takeSignal(options, 'credentials.issue');
    const secret = this.#link.random.id() + this.#link.random.id();
    const request = { ...check(issueOptions, rest, 'options of credentials.issue'), secret };
    const { credential } = await this.#ask('issue', request, signal);
    return { ...credential, token: tokenOf({ ...credential, secret }) };
  }

  /** Those in force, of a project and all below it, the oldest first. */
  async list(options?: WaitOptions & { readonly project?: string }): Promise<CredentialInfo[]> {
    const [signal, rest] = takeSignal(options, 'credentials.list');
    const { project } = check(listOptions, rest, 'options of credentials.list');
    const pages = await allPages((after) => this.#ask('list', { project, after }, signal));
    const all = pages.flatMap(({ credentials }) => credentials);
    return all.sort((left, right) => left.issuedAtMs - right.issuedAtMs);
  }

  /** Ends a credential and all that it issued, on open connections too. Gives how many those are. */
  async revoke(id: string, options?: WaitOptions): Promise<number> {
    const request = check(CREDENTIAL_REQUESTS['credential-revoke'], { id }, 'argument of credentials.revoke');
    return (await this.#ask('revoke', request, onlySignal(options, 'credentials.revoke'))).revoked;
  }

  /** The same for every credential of a project, and of those below it. */
  async revokeAll(project: string, options?: WaitOptions): Promise<number> {
    const request = { project: check(field.id, project, 'project') };
    return (await this.#ask('revoke', request, onlySignal(options, 'credentials.revokeAll'))).revoked;
  }

  /** The credential of this client, or null if it is the operator. */
  async self(options?: WaitOptions): Promise<CredentialInfo | null> {
    return (await this.#ask('self', {}, onlySignal(options, 'credentials.self'))).credential;
  }

  #ask<V extends 'issue' | 'list' | 'revoke' | 'self'>(
    verb: V,
    given: unknown,
    signal: AbortSignal | null,
  ): Promise<Replies[`credential-${V}`]> {
    return askChecked(this.#link, `credential-${verb}` as const, given, `credentials.${verb}`, { signal });
  }
}
