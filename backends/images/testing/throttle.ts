// A TCP proxy on loopback that stands for the network between a node and its store.
import { once } from 'node:events';
import { type AddressInfo, type Socket, connect, createServer } from 'node:net';
import { Transform } from 'node:stream';
import { setTimeout as delay } from 'node:timers/promises';

/** Timers are coarse, so the line may make up for this much lost time. */
const SLACK_MS = 4;
/** A refusal that an S3 client does not retry for minutes, as it does a broken connection. */
const REFUSAL = 'HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\nConnection: close\r\n\r\n';

export interface ThrottleOptions {
  /** Of the server, on 127.0.0.1. */
  readonly port: number;
  /** In each direction, over all connections together. */
  readonly bytesPerSecond?: number;
  /** Added to each answer. */
  readonly latencyMs?: number;
}

export type LineState = 'up' | 'hung' | 'failing';

export interface Throttle {
  readonly port: number;
  /** All that clients were sent, headers included. */
  readonly sentBytes: number;
  readonly requests: number;
  /** How many answers are being held back because the line is hung. */
  readonly held: number;
  latencyMs: number;
  set(state: LineState): void;
  stop(): Promise<void>;
}

/** One direction of the line. Its function resolves once that many more bytes have had their time. */
function pacer(bytesPerSecond: number): (bytes: number) => Promise<void> {
  let freeAtMs = 0;
  return async (bytes) => {
    const now = performance.now();
    freeAtMs = Math.max(freeAtMs, now - SLACK_MS) + (1000 * bytes) / bytesPerSecond;
    if (freeAtMs - now >= 1) await delay(freeAtMs - now);
  };
}

export async function startThrottle(options: ThrottleOptions): Promise<Throttle> {
  const { port, bytesPerSecond = Infinity, latencyMs = 0 } = options;
  const clients = new Set<Socket>();
  const waiting: (() => void)[] = [];
  let state: LineState = 'up';
  const [paceDown, paceUp] = [pacer(bytesPerSecond), pacer(bytesPerSecond)];

  async function carry(client: Socket): Promise<void> {
    const upstream = connect({ port, host: '127.0.0.1', noDelay: true });
    let asked = false;
    client.on('data', () => (asked = true)).on('close', () => upstream.destroy());
    const uploads = new Transform({
      transform: (chunk: Buffer, _, pass) => void paceUp(chunk.length).then(() => pass(null, chunk)),
    });
    client.pipe(uploads).pipe(upstream);
    for await (const chunk of upstream as AsyncIterable<Buffer>) {
      if (asked) throttle.requests++;
      if (asked && throttle.latencyMs > 0) await delay(throttle.latencyMs);
      asked = false;
      while (state === 'hung') await new Promise<void>((resume) => waiting.push(resume));
      await paceDown(chunk.length);
      if (client.destroyed) return;
      throttle.sentBytes += chunk.length;
      await new Promise((written) => client.write(chunk, written));
    }
    client.end();
  }

  const server = createServer({ noDelay: true }, (client) => {
    clients.add(client);
    client.on('error', () => {}).on('close', () => clients.delete(client));
    if (state === 'failing') client.once('data', () => client.end(REFUSAL));
    else carry(client).catch(() => client.destroy());
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');

  const throttle = {
    port: (server.address() as AddressInfo).port,
    sentBytes: 0,
    requests: 0,
    latencyMs,
    get held() {
      return waiting.length;
    },
    set(next: LineState) {
      state = next;
      if (next === 'failing') for (const client of clients) client.destroy();
      for (const resume of waiting.splice(0)) resume();
    },
    async stop() {
      throttle.set('failing');
      await new Promise((closed) => server.close(closed));
    },
  };
  return throttle;
}
