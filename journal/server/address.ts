import { randomInt } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { connect, isIPv6 } from 'node:net';
import { failure } from '../../actors/protocol/errors.js';

export const LOOPBACK = '127.0.0.1';

export interface Address {
  readonly host: string;
  readonly port: number;
}

/** Takes HOST, HOST:PORT, :PORT or PORT. A port alone means every interface. */
export function parseListen(listen: string | undefined): { host: string; port: number | null } {
  if (listen === undefined) return { host: LOOPBACK, port: null };
  if (isIPv6(listen)) return { host: listen, port: null };
  const text = /^\d+$/.test(listen) ? `:${listen}` : listen;
  const match = /^(?:\[([0-9a-fA-F:.]+)\]|([\w.-]*))(?::(\d+))?$/.exec(text);
  const port = match?.[3] === undefined ? null : Number(match[3]);
  if (!match || text === '' || (port !== null && (port < 1 || port > 65_535))) {
    throw failure(
      'invalid',
      `Cannot listen on ${JSON.stringify(listen)}. Write HOST or HOST:PORT, as in 0.0.0.0:4222.`,
    );
  }
  return { host: match[1] || match[2] || '0.0.0.0', port };
}

/** The address by which this machine reaches a server that listens on `host`. */
function localHost(host: string): string {
  return host === '0.0.0.0' || host === '::' ? LOOPBACK : host;
}

export function urlOf({ host, port }: Address): string {
  const local = localHost(host);
  return `nats://${isIPv6(local) ? `[${local}]` : local}:${port}`;
}

/** A port that the kernel gives to no outgoing connection, so none takes it while the server is down. */
export function drawPort(): number {
  const range = readFileSync('/proc/sys/net/ipv4/ip_local_port_range', 'utf8');
  const [low = 32_768, high = 60_999] = range.trim().split(/\s+/).map(Number);
  if (low > 11_000) return randomInt(10_000, low);
  if (high < 65_000) return randomInt(high + 1, 65_536);
  return low > 1500 ? randomInt(1024, low) : randomInt(10_000, 32_768);
}

/** Whether the NATS server called `name` greets at this address. It does so only once JetStream has recovered. */
export function greets({ host, port }: Address, name: string): Promise<boolean> {
  return new Promise((resolve) => {
    let greeting = '';
    const socket = connect({ host: localHost(host), port, timeout: 1000 });
    socket.on('data', (data) => {
      greeting += data.toString();
      if (greeting.includes('\n') || greeting.length > 65_536) socket.destroy();
    });
    socket.on('timeout', () => socket.destroy());
    socket.on('error', () => {});
    socket.on('close', () => resolve(greeting.includes(`"server_name":"${name}"`)));
  });
}
