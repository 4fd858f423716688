// Who may read. Browsers send a host's cookies to all its ports, so the cookie is never the cluster's token.
import { createHash, randomBytes, timingSafeEqual } from 'node:crypto';
import type { IncomingMessage } from 'node:http';
import { isIP } from 'node:net';
import { parseToken } from '../../actors/protocol/credentials.js';

const GUESSES_MAX = 60;
const GUESS_WINDOW_MS = 60_000;

export class Refusal extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

const secret = (): string => randomBytes(24).toString('base64url');
const digest = (text: string): Buffer => createHash('sha256').update(text).digest();
const same = (a: string, b: string): boolean => timingSafeEqual(digest(a), digest(b));

export class Access {
  /** For the sign-in link, so that the cluster's token is in no terminal's log and no browser's history. */
  readonly key = secret();
  readonly #session = secret();
  #guesses = { count: 0, sinceMs: 0 };

  constructor(
    private readonly token: string | null,
    private readonly hosts: readonly string[],
  ) {}

  /** Another site can point a name of its own at this address, but cannot be an address itself. */
  checkHost({ headers: { host = '' } }: IncomingMessage): void {
    const name =
      /^(?:\[([\da-f:.]+)\]|([\w.-]+))(?::\d+)?$/i.exec(host)?.slice(1).join('').toLowerCase() ?? '';
    if (isIP(name) || ['localhost', ...this.hosts].some((known) => known.toLowerCase() === name)) return;
    throw new Refusal(403, 'This server does not answer to that host name. Start it with --allow-host NAME.');
  }

  /** SameSite lets a page on another port of this host through. This does not. */
  checkOrigin({ headers }: IncomingMessage): void {
    const site = headers['sec-fetch-site'];
    const own = site
      ? site === 'same-origin' || site === 'none'
      : !headers.origin || headers.origin.replace(/^https?:\/\//, '') === headers.host;
    if (!own) throw new Refusal(403, 'Other sites may not use this server.');
  }

  /** Takes the cookie, or a credential as a bearer token. */
  checkSignedIn(request: IncomingMessage): void {
    const prefix = `${cookieName(request)}=`;
    const cookies = request.headers.cookie?.split(/;\s*/) ?? [];
    if (cookies.some((one) => one.startsWith(prefix) && same(one.slice(prefix.length), this.#session)))
      return;
    this.#checkCredential(request);
  }

  /** Gives the Set-Cookie header for a request that bears a credential. */
  signIn(request: IncomingMessage): string {
    this.#checkCredential(request);
    const secure = request.headers.origin?.startsWith('https:') ? '; Secure' : '';
    return `${cookieName(request)}=${this.#session}; HttpOnly; SameSite=Strict; Path=/api${secure}`;
  }

  #checkCredential({ headers }: IncomingMessage): void {
    const given = /^Bearer (.+)$/i.exec(headers.authorization ?? '')?.[1];
    if (!given) throw new Refusal(401, 'Sign in first.');
    // The key cannot be guessed, so nobody's guessing locks its holder out.
    if (same(given, this.key)) return;
    if (Date.now() - this.#guesses.sinceMs > GUESS_WINDOW_MS)
      this.#guesses = { count: 0, sinceMs: Date.now() };
    if (this.#guesses.count >= GUESSES_MAX)
      throw new Refusal(429, 'Too many wrong credentials. Wait a minute.');
    if (this.token !== null && same(given, this.token)) return;
    this.#guesses.count++;
    const whose = parseToken(this.token)
      ? 'the token that this page was started with'
      : "the cluster's token";
    const wanted = this.token === null ? 'the key' : `${whose}, nor the key`;
    throw new Refusal(401, `That is not ${wanted} in the link that "rollbox ui" last printed.`);
  }
}

/** With the port, so that two servers on one host keep their own. */
function cookieName({ headers }: IncomingMessage): string {
  return `rollbox-ui-${/:(\d+)$/.exec(headers.host ?? '')?.[1] ?? 'default'}`;
}
