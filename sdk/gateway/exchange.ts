// What a service of the gateway is, and what its routes are given.
import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Duplex } from 'node:stream';
import type { Logger } from '../../actors/ports/world.js';
import type { Client } from '../client/client.js';
import type { ErrorForm } from './errors.js';
import type { Share } from './room.js';
import type { Sealer } from './sealer.js';
import type { Signers } from './signers.js';

export interface GatewaySettings {
  /** Whether E2B's default of internet access holds. */
  readonly e2bInternet: boolean;
}

/** A request, or an upgrade, from its head to its end. */
export interface Visit {
  readonly request: IncomingMessage;
  readonly url: URL;
  /** Aborted when the visit ends, the caller hangs up, or its credential is revoked (the reason is then `denied`). */
  readonly signal: AbortSignal;
  /** Given back with the visit's clients. */
  readonly share: Share;
  readonly sealer: Sealer;
  readonly signers: Signers;
  readonly logger: Logger;
  readonly settings: GatewaySettings;
  /**
   * A client that acts with the caller's own Rollbox token. Throws `denied`. It is shared, so never close it, and it
   * stays open until the handler has settled and the response has ended.
   */
  clientFor(token: string): Promise<Client>;
  /** Keeps this visit's clients open for work that outlasts the response. A rejection is logged. */
  outlast(work: Promise<unknown>): void;
}

export interface Exchange extends Visit {
  readonly response: ServerResponse;
  /** The decoded `:name` parts of the route's path. */
  readonly params: Readonly<Record<string, string>>;
}

export interface Upgrade extends Visit {
  readonly socket: Duplex;
  readonly head: Buffer;
}

export type Handler = (exchange: Exchange) => Promise<void>;

/** By "METHOD /path/:name". The first that matches is taken, and "*" matches every request. */
export type Routes = Readonly<Record<string, Handler>>;

export interface Service {
  /** The first service that claims a request answers it. */
  claims(request: IncomingMessage, url: URL): boolean;
  readonly routes: Routes;
  /** For what a handler throws before it has sent its head. After that, a throw breaks the connection. */
  readonly errorForm: ErrorForm;
  /** A throw is answered in `errorForm`, so throw only before writing to the socket. */
  upgrade?(upgrade: Upgrade): Promise<void>;
}

export function sendJson(
  response: ServerResponse,
  status: number,
  body: unknown,
  headers: Readonly<Record<string, string>> = {},
): void {
  const text = JSON.stringify(body);
  const own = { 'content-type': 'application/json', 'content-length': Buffer.byteLength(text) };
  response.writeHead(status, { ...own, ...headers }).end(text);
}

/** Null if it is absent or empty. */
export function headerOf(request: IncomingMessage, lowerCaseName: string): string | null {
  const value = request.headers[lowerCaseName];
  return (Array.isArray(value) ? value[0] : value) || null;
}
