// The daemon's HTTP port: its health check, its metrics, and the gateway for all else.
import { timingSafeEqual } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer, type IncomingMessage, type Server, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { sha256 } from '../../actors/protocol/codec.js';
import { failure, messageOf } from '../../actors/protocol/errors.js';
import { sandboxAddressOf } from '../../sdk/gateway/address.js';
import { HttpError, numberedForm } from '../../sdk/gateway/errors.js';
import { sendJson } from '../../sdk/gateway/exchange.js';
import type { Gateway, GatewaySetup } from '../../sdk/gateway/gateway.js';
import { presentedToken } from '../../sdk/gateway/keys.js';
import type { Health } from './health.js';
import type { Exposition } from './metrics.js';

/** A reward function opens a connection for each test case, all at once. The kernel caps this at `somaxconn`. */
const BACKLOG = 65_535;
const CONNECTIONS_MAX = 32_768;

const SERVER_OPTIONS = {
  maxHeaderSize: 32 * 1024,
  headersTimeout: 30_000,
  // An upload may take any time, as long as it moves.
  requestTimeout: 0,
  connectionsCheckingInterval: 5000,
  // Longer than clients keep theirs, so that none sends a command on a connection that we are closing.
  keepAliveTimeout: 620_000,
  keepAlive: true,
  keepAliveInitialDelay: 60_000,
};

export interface Serving {
  readonly gateway: GatewaySetup;
  metrics(): Promise<Exposition>;
}

export interface Pages {
  health(): Promise<Health>;
  /** Requests that come while the node is starting wait for this. */
  readonly serving: Promise<Serving>;
}

export interface Binding {
  readonly host?: string;
  readonly port?: number;
  /** Taken if no port is given and it is free, so that callers find a restarted daemon. */
  readonly formerPort?: number;
}

/** Opens `/metrics` on every node of a cluster, also while NATS is down, and nothing else. */
export function metricsTokenOf(secret: string): string {
  return sha256(`metrics ${secret}`);
}

/** Anyone can open a connection, and the daemon needs files for its sandboxes and its journal too. */
function connectionsMax(): number {
  const files = /^Max open files +(\d+)/m.exec(readFileSync('/proc/self/limits', 'utf8'))?.[1];
  return Math.min(CONNECTIONS_MAX, Math.floor(Number(files ?? Infinity) / 2));
}

const digest = (text: string): Buffer => Buffer.from(sha256(text));

async function listen(server: Server, { host = '127.0.0.1', port, formerPort }: Binding): Promise<string> {
  const open = (at: number): Promise<unknown> =>
    once(server.listen({ host, port: at, backlog: BACKLOG }), 'listening');
  try {
    await (port || !formerPort ? open(port ?? 0) : open(formerPort).catch(() => open(0)));
  } catch (error) {
    const advice = 'Give another --http-port or --http-host.';
    throw failure('invalid', `Cannot open the HTTP port: ${messageOf(error)}. ${advice}`);
  }
  const bound = server.address() as AddressInfo;
  const address = ['0.0.0.0', '::'].includes(bound.address) ? '127.0.0.1' : bound.address;
  return `http://${address.includes(':') ? `[${address}]` : address}:${bound.port}`;
}

/** Returns the URL at which this machine reaches the port. */
export async function serveHttp(binding: Binding, pages: Pages): Promise<string> {
  let loading: Promise<Gateway> | null = null;
  const gateway = (): Promise<Gateway> =>
    (loading ??= pages.serving.then(
      async (serving) => new (await import('../../sdk/gateway/gateway.js')).Gateway(serving.gateway),
    ));

  async function sendMetrics(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const token = presentedToken(request);
    if (!token) {
      const message =
        'Send "Authorization: Bearer" with the ROLLBOX_METRICS_TOKEN that "rollbox env" prints.';
      throw new HttpError(401, message, { 'www-authenticate': 'Bearer' });
    }
    const serving = await pages.serving;
    if (!timingSafeEqual(digest(token), digest(metricsTokenOf(serving.gateway.secret))))
      await (await gateway()).vouchFor(token);
    const { contentType, text } = await serving.metrics();
    response.writeHead(200, { 'content-type': contentType }).end(text);
  }

  async function respond(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const path = sandboxAddressOf(request) ? null : request.url?.split('?')[0];
    if (path === '/metrics') return sendMetrics(request, response);
    if (path !== '/health') return (await gateway()).request(request, response);
    const health = await pages.health();
    sendJson(response, health.status === 'ok' ? 200 : 503, health);
  }

  const server = createServer(SERVER_OPTIONS, (request, response) => {
    respond(request, response).catch((error: unknown) => {
      if (response.headersSent) return void response.destroy();
      const { status, body, headers } = numberedForm(error);
      sendJson(response, status, body, headers);
    });
  });
  server.on('upgrade', (request, socket, head) => {
    // Unheard, a reset would end the daemon.
    socket.on('error', () => socket.destroy());
    gateway()
      .then((loaded) => loaded.upgrade(request, socket, head))
      .catch(() => socket.destroy());
  });
  server.maxConnections = connectionsMax();
  const url = await listen(server, binding);
  server.on('error', (error) => {
    void pages.serving.then(({ gateway }) =>
      gateway.logger.warn({ err: error }, 'could not accept a connection'),
    );
  });
  return url;
}
