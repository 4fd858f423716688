// The daemon's HTTP port, on loopback, and the probe that `up`, `down` and `status` make of it.
import { once } from 'node:events';
import { createServer, get, type IncomingMessage } from 'node:http';
import type { AddressInfo } from 'node:net';
import { json } from 'node:stream/consumers';
import { failure, messageOf } from '../../actors/protocol/errors.js';
import type { NodeReport } from '../../actors/protocol/info.js';
import type { Exposition } from './metrics.js';

const PROBE_TIMEOUT_MS = 5000;

export interface Health {
  readonly status: 'ok' | 'starting' | 'leaving' | 'journal-unreachable';
  readonly pid: number;
  readonly report: NodeReport | null;
}

export interface Pages {
  health(): Promise<Health>;
  /** Null while the node is starting. */
  metrics(): Promise<Exposition | null>;
}

/** `/health` gives 200 while the node serves and 503 otherwise. Returns the port's URL. */
export async function serveHttp(port: number, pages: Pages): Promise<string> {
  const server = createServer((request, response) => {
    const answer = (code: number, body: unknown): void => {
      response.writeHead(code, { 'content-type': 'application/json' }).end(`${JSON.stringify(body)}\n`);
    };
    const respond = async (path?: string): Promise<void> => {
      if (path === '/health') {
        const health = await pages.health();
        return answer(health.status === 'ok' ? 200 : 503, health);
      }
      if (path !== '/metrics') return answer(404, { error: 'Try GET /health or GET /metrics.' });
      const metrics = await pages.metrics();
      if (!metrics) return answer(503, { error: 'The node is starting.' });
      response.writeHead(200, { 'content-type': metrics.contentType }).end(metrics.text);
    };
    respond(request.url?.split('?')[0]).catch((error) => answer(500, { error: messageOf(error) }));
  });
  try {
    await once(server.listen(port, '127.0.0.1'), 'listening');
  } catch (error) {
    throw failure('invalid', `Cannot open the HTTP port: ${messageOf(error)}. Give another --http-port.`);
  }
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

/** Null unless process `pid` answers there within a few seconds. */
export async function probeHealth(http: string, pid: number): Promise<Health | null> {
  // Not fetch: it can stay unsettled, with nothing to keep this process alive, if the daemon exits meanwhile.
  const request = get(`${http}/health`, { agent: false }).on('error', () => {});
  const timer = setTimeout(() => request.destroy(new Error('timed out')), PROBE_TIMEOUT_MS);
  try {
    const [response] = (await once(request, 'response')) as [IncomingMessage];
    const health = (await json(response)) as Health;
    return health.pid === pid ? health : null;
  } catch {
    return null;
  } finally {
    clearTimeout(timer);
  }
}
