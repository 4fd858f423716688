// The HTTP server of `rollbox ui`. The page's own files are open to all, and hold no data.
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import { isIPv6, type AddressInfo } from 'node:net';
import { hostname } from 'node:os';
import { pipeline } from 'node:stream/promises';
import { parseToken } from '../../actors/protocol/credentials.js';
import { RollboxError, failure, messageOf } from '../../actors/protocol/errors.js';
import type { Source } from '../replay/source.js';
import { Access, Refusal } from './access.js';
import { VIEWS } from './api.js';
import { LiveOutput } from './live-output.js';
import { NodeHistory } from './node-history.js';
import { Download, routesOf } from './routes.js';

export interface UiOptions {
  readonly host: string;
  /** 0 takes a free one. */
  readonly port: number;
  /** The one with which the source connects. */
  readonly token: string | null;
  readonly allowedHosts?: readonly string[];
}

export interface Ui {
  readonly url: string;
  readonly signInUrl: string;
  close(): Promise<void>;
}

/** Two names of the greatest length fit, percent-encoded. */
const HEADER_BYTES_MAX = 64 * 1024;
const CONNECTIONS_MAX = 512;
const READS_MAX = 64;

const HEADERS = {
  'Content-Security-Policy':
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
  'X-Content-Type-Options': 'nosniff',
  'Cross-Origin-Resource-Policy': 'same-origin',
  'Referrer-Policy': 'same-origin',
  'Cache-Control': 'no-store',
};

function readAssets(): Map<string, { type: string; body: Buffer }> {
  const asset = (name: string, type: string): { type: string; body: Buffer } => ({
    type: `${type}; charset=utf-8`,
    body: readFileSync(new URL(`assets/${name}`, import.meta.url)),
  });
  const page = asset('index.html', 'text/html');
  return new Map([
    ...VIEWS.map((path) => [path, page] as const),
    ['/main.js', asset('main.js', 'text/javascript')],
    ['/main.css', asset('main.css', 'text/css')],
    ['/icon.svg', asset('icon.svg', 'image/svg+xml')],
    ['/licenses.txt', asset('licenses.txt', 'text/plain')],
  ]);
}

function sendJson(response: ServerResponse, status: number, value: unknown): void {
  const body = JSON.stringify(value, (_, field: unknown) =>
    typeof field === 'bigint' ? String(field) : field,
  );
  response.writeHead(status, { 'Content-Type': 'application/json; charset=utf-8' }).end(body);
}

function statusOf(error: unknown): number {
  if (error instanceof Refusal) return error.status;
  if (!(error instanceof RollboxError)) return 500;
  if (error.code === 'not-found') return 404;
  if (error.code === 'denied') return 403;
  return error.blame === 'platform' ? 503 : 400;
}

export async function serveUi(
  source: Source,
  { host, port, token, allowedHosts = [] }: UiOptions,
): Promise<Ui> {
  const assets = readAssets();
  const everywhere = host === '0.0.0.0' || host === '::';
  const ownName = everywhere ? hostname() : host;
  const access = new Access(token, [ownName, ...allowedHosts]);
  const history = source.client && new NodeHistory(source.client);
  const output = source.client && new LiveOutput(source.client);
  const routes = routesOf(source, history, output);
  let reads = 0;

  async function read(path: string, query: URLSearchParams, response: ServerResponse): Promise<void> {
    const route = routes.get(path);
    if (!route) throw new Refusal(404, 'There is no such route.');
    // Some routes answer from memory, and would go on after a revocation.
    if (parseToken(token)) await source.client?.credentials.self();
    const reply = await route(query);
    if (!(reply instanceof Download)) return sendJson(response, 200, reply);
    await pipeline(reply.pieces, response.writeHead(200, reply.headers));
  }

  async function answer(request: IncomingMessage, response: ServerResponse): Promise<void> {
    for (const [name, value] of Object.entries(HEADERS)) response.setHeader(name, value);
    access.checkHost(request);
    if (Number(request.headers['content-length'] ?? 0) > 0 || request.headers['transfer-encoding']) {
      response.setHeader('Connection', 'close');
      throw new Refusal(413, 'No request to this server has a body.');
    }
    const [, path = '', query] = /^([^?]*)\??(.*)$/s.exec(request.url ?? '') ?? [];
    if (path.startsWith('/api/')) access.checkOrigin(request);
    if (path === '/api/session' && request.method === 'POST') {
      return sendJson(response.setHeader('Set-Cookie', access.signIn(request)), 200, {});
    }
    if (request.method !== 'GET') throw new Refusal(405, 'This server only reads.');
    const asset = assets.get(path);
    if (asset) return void response.writeHead(200, { 'Content-Type': asset.type }).end(asset.body);
    if (!path.startsWith('/api/')) throw new Refusal(404, 'There is no such page. Start from "/".');
    access.checkSignedIn(request);
    if (reads >= READS_MAX) throw new Refusal(503, `The server is busy with ${READS_MAX} other requests.`);
    reads++;
    await read(path.slice('/api/'.length), new URLSearchParams(query), response).finally(() => reads--);
  }

  const limits = { maxHeaderSize: HEADER_BYTES_MAX, headersTimeout: 20_000, requestTimeout: 20_000 };
  const server = createServer(limits, (request, response) => {
    answer(request, response).catch((error: unknown) => {
      if (response.headersSent) response.destroy();
      else sendJson(response, statusOf(error), { message: messageOf(error) });
    });
  });
  server.maxConnections = CONNECTIONS_MAX;
  server.setTimeout(300_000);
  await once(server.listen(port, host), 'listening').catch((error: unknown) => {
    throw failure('invalid', `Cannot listen there: ${messageOf(error)}. Choose another --port or --host.`);
  });
  history?.start();

  const url = `http://${isIPv6(ownName) ? `[${ownName}]` : ownName}:${(server.address() as AddressInfo).port}`;
  return {
    url,
    signInUrl: `${url}/#key=${access.key}`,
    async close() {
      history?.stop();
      output?.stop();
      const closed = once(server.close(), 'close');
      server.closeAllConnections();
      await closed;
    },
  };
}
