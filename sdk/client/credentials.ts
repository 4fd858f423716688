// `client.credentials`.
import { check } from '../../actors/protocol/check.js';
import { CREDENTIAL_REQUESTS, tokenOf, type CredentialInfo } from '../../actors/protocol/credentials.js';
import * as field from '../../actors/protocol/fields.js';
import { abandonable } from './abort.js';
import { onlySignal, takeSignal } from './arguments.js';
import type { Link } from './link.js';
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
    const request = { ...check(issueOptions, rest ?? {}, 'options of credentials.issue'), secret };
    const { credential } = await abandonable(this.#link.ask('credential-issue', request, { signal }), signal);
    return { ...credential, token: tokenOf({ ...credential, secret }) };
  }

  /** Those in force, of a project and all below it, the oldest first. */
  async list(options?: WaitOptions & { readonly project?: string }): Promise<CredentialInfo[]> {
    const [signal, rest] = takeSignal(options, 'credentials.list');
    const { project } = check(listOptions, rest ?? {}, 'options of credentials.list');
    const all: CredentialInfo[] = [];
    let after: string | null = null;
    do {
      const page: { credentials: readonly CredentialInfo[]; next: string | null } = await abandonable(
        this.#link.ask('credential-list', { project, after }, { signal }),
        signal,
      );
      all.push(...page.credentials);
      after = page.next;
    } while (after !== null);
    return all.sort((left, right) => left.issuedAtMs - right.issuedAtMs);
  }

  /** Ends a credential and all that it issued, on open connections too. Gives how many those are. */
  async revoke(id: string, options?: WaitOptions): Promise<number> {
    const request = check(CREDENTIAL_REQUESTS['credential-revoke'], { id }, 'argument of credentials.revoke');
    return this.#revoke(request, onlySignal(options, 'credentials.revoke'));
  }

  /** The same for every credential of a project, and of those below it. */
  async revokeAll(project: string, options?: WaitOptions): Promise<number> {
    const request = { project: check(field.id, project, 'project') };
    return this.#revoke(request, onlySignal(options, 'credentials.revokeAll'));
  }

  /** The credential of this client, or null if it is the operator. */
  async self(options?: WaitOptions): Promise<CredentialInfo | null> {
    const signal = onlySignal(options, 'credentials.self');
    return (await abandonable(this.#link.ask('credential-self', {}, { signal }), signal)).credential;
  }

  async #revoke(
    request: { id?: string | null; project?: string | null },
    signal: AbortSignal | null,
  ): Promise<number> {
    return (await abandonable(this.#link.ask('credential-revoke', request, { signal }), signal)).revoked;
  }
}
