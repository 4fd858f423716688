// Other products' APIs, served with our own SDK and each caller's own credential. docs/gateway.md is the manual.
import { STATUS_CODES, type IncomingMessage, type ServerResponse } from 'node:http';
import type { Duplex } from 'node:stream';
import type { Logger } from '../../actors/ports/world.js';
import { hasCode, RollboxError } from '../../actors/protocol/errors.js';
import { Callers, type Lease } from './callers.js';
import { dialler, type Cluster } from './dial.js';
import { HttpError, numberedForm, type ErrorAnswer } from './errors.js';
import { sendJson, type GatewaySettings, type Service, type Visit } from './exchange.js';
import { GATEWAY_LIMITS } from './limits.js';
import { Room } from './room.js';
import { route } from './router.js';
import { Sealer } from './sealer.js';
import { SERVICES } from './services.js';
import type { Signers } from './signers.js';

/** How long a refused caller may go on sending, so that it gets to read the refusal. */
const PARTING_MS = 15_000;
/** How long a revoked caller's stream has to say why it ends. */
const LINGER_MS = 2000;

export interface GatewaySetup {
  readonly cluster: Cluster;
  readonly node: string;
  /** The same on every node, and known to no caller. */
  readonly secret: string;
  readonly signers: Signers;
  readonly logger: Logger;
  readonly settings: GatewaySettings;
}

function urlOf({ url = '' }: IncomingMessage): URL {
  // With a base, a path that begins with two slashes would be read as a host.
  if (url.startsWith('/') && URL.canParse(`http://gateway${url}`)) return new URL(`http://gateway${url}`);
  throw new HttpError(400, 'The request must name a path that begins with "/".');
}

function refuseUpgrade(socket: Duplex, { status, body, headers }: ErrorAnswer): void {
  const text = JSON.stringify(body);
  const all = { ...headers, 'content-type': 'application/json', 'content-length': Buffer.byteLength(text) };
  const lines = Object.entries(all).map(([name, value]) => `${name}: ${value}\r\n`);
  socket.end(
    `HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\nconnection: close\r\n${lines.join('')}\r\n${text}`,
  );
  setTimeout(() => socket.destroy(), PARTING_MS).unref();
  socket.resume();
}

function refuse(response: ServerResponse, { status, body, headers }: ErrorAnswer): void {
  if (response.writableEnded) return;
  if (response.headersSent) return void response.destroy();
  const { req: request } = response;
  sendJson(response, status, body, headers);
  if (request.complete) return;
  // Closing at once would reset the connection, and the sender would never see why.
  request.unpipe().resume();
  setTimeout(() => request.complete || request.socket.destroy(), PARTING_MS).unref();
}

/** A pipelined response that still waits for its turn hears nothing when the connection closes. */
function closing({ socket }: IncomingMessage, outlet: ServerResponse | Duplex): Promise<void> {
  return new Promise((resolve) => {
    const close = (): void => {
      socket.off('close', close);
      resolve();
    };
    outlet.once('close', close);
    socket.once('close', close);
  });
}

export class Gateway {
  readonly #callers: Callers;
  readonly #room = new Room(GATEWAY_LIMITS.heldBytes, GATEWAY_LIMITS.roomWaitMs);
  readonly #sealer: Sealer;
  readonly #signers: Signers;
  readonly #logger: Logger;
  readonly #settings: GatewaySettings;

  constructor({ cluster, node, secret, signers, logger, settings }: GatewaySetup) {
    this.#callers = new Callers(dialler(cluster, node, logger));
    this.#sealer = new Sealer(secret);
    this.#signers = signers;
    this.#logger = logger;
    this.#settings = settings;
  }

  request(request: IncomingMessage, response: ServerResponse): Promise<void> {
    return this.#visit(request, response, refuse.bind(null, response), (service, visit) => {
      const { handler, params } = route(service.routes, request.method ?? '', visit.url.pathname);
      return handler({ ...visit, response, params });
    });
  }

  upgrade(request: IncomingMessage, socket: Duplex, head: Buffer): Promise<void> {
    return this.#visit(request, socket, refuseUpgrade.bind(null, socket), (service, visit) => {
      if (!service.upgrade) throw new HttpError(400, 'This route speaks HTTP/1.1 only, with no upgrade.');
      return service.upgrade({ ...visit, socket, head });
    });
  }

  /** Throws `denied` unless NATS takes `token` now. */
  async vouchFor(token: string): Promise<void> {
    const revocation = new AbortController();
    const lease = this.#callers.lease(token, (error) => revocation.abort(error));
    try {
      const signal = revocation.signal;
      await (await lease.client).status({ signal });
    } finally {
      lease.release();
    }
  }

  async #visit(
    request: IncomingMessage,
    outlet: ServerResponse | Duplex,
    answer: (error: ErrorAnswer) => void,
    serve: (service: Service, visit: Visit) => Promise<void>,
  ): Promise<void> {
    if (request.socket.destroyed) return;
    const logger = this.#logger;
    const ending = new AbortController();
    const closed = closing(request, outlet);
    void closed.then(() => ending.abort(new HttpError(499, 'The caller has hung up.')));
    const share = this.#room.share();
    const leases: Lease[] = [];
    const lasting: Promise<unknown>[] = [closed];
    const revoked = (error: Error): void => {
      ending.abort(error);
      setTimeout(() => outlet.writableEnded || outlet.destroy(), LINGER_MS).unref();
    };

    let form = numberedForm;
    try {
      const url = urlOf(request);
      const service = SERVICES.find((each) => each.claims(request, url))!;
      form = service.errorForm;
      await serve(service, {
        request,
        url,
        signal: ending.signal,
        share,
        sealer: this.#sealer,
        signers: this.#signers,
        logger,
        settings: this.#settings,
        clientFor: async (token) => {
          const lease = this.#callers.lease(token, revoked);
          leases.push(lease);
          return lease.client;
        },
        outlast(work) {
          lasting.push(work.catch((err: unknown) => logger.warn({ err }, 'work of the gateway failed')));
        },
      });
    } catch (thrown) {
      // A revocation closes the client, and what was under way then says only that.
      const error: unknown = hasCode(ending.signal.reason, 'denied') ? ending.signal.reason : thrown;
      const foreseen = error instanceof HttpError || error instanceof RollboxError || ending.signal.aborted;
      if (!foreseen) logger.error({ err: error, method: request.method }, 'the gateway failed');
      answer(form(error));
    } finally {
      void (async (): Promise<void> => {
        for (const work of lasting) await work;
        for (const held of [share, ...leases]) held.release();
      })();
    }
  }
}
