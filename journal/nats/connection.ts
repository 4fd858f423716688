import { readFileSync } from 'node:fs';
import { setTimeout as delay } from 'node:timers/promises';
import { AuthorizationError, credsAuthenticator, type NatsConnection } from '@nats-io/nats-core';
import { connect, type NodeConnectionOptions } from '@nats-io/transport-node';
import type { Logger } from '../../actors/ports/world.js';
import { parseToken } from '../../actors/protocol/credentials.js';
import { failure, messageOf } from '../../actors/protocol/errors.js';
import { NODE_INBOX_PREFIX } from '../../actors/protocol/subjects.js';

export interface ConnectionOptions {
  /** One server, or several with commas between them. */
  readonly url: string;
  readonly token?: string;
  readonly user?: string;
  readonly password?: string;
  readonly credsFile?: string;
  /** True demands TLS with the system's authorities. */
  readonly tls?:
    boolean | { readonly caFile?: string; readonly certFile?: string; readonly keyFile?: string };
  /** How long to keep trying while no server answers at first. Once connected, it tries for ever. */
  readonly connectWaitMs?: number;
  readonly logger: Logger;
}

const CONNECT_WAIT_MS = 10_000;
const REFUSALS_MAX = 4;
const NETWORK_FAULT = /refused|timeout|timed out|closed|disconnected|ECONNRESET|EPIPE|UNREACH|EAI_AGAIN/i;

function serversOf(url: string): string[] {
  if (url.includes('@')) {
    throw failure('invalid', 'The NATS URL holds a credential. Give the token or the password separately.');
  }
  const servers = url.split(',').map((server) => server.trim());
  for (const server of servers) {
    const full = server.includes('://') ? server : `nats://${server}`;
    if (!/^(nats|tls):\/\/[^/]/.test(full) || !URL.canParse(full)) {
      throw failure('invalid', `${JSON.stringify(server)} is no NATS address. Write it as nats://HOST:PORT.`);
    }
  }
  return servers;
}

function readCredentials(path: string): Uint8Array {
  try {
    return readFileSync(path);
  } catch (error) {
    throw failure('invalid', `Cannot read the NATS credentials file: ${messageOf(error)}.`);
  }
}

function clientOptions(options: ConnectionOptions): NodeConnectionOptions {
  const servers = serversOf(options.url);
  if (parseToken(options.token)) {
    throw failure(
      'denied',
      'That token is a project\'s. This needs the cluster\'s, which "rollbox env" prints on a node.',
    );
  }
  const tls = options.tls || servers.some((server) => server.startsWith('tls://'));
  return {
    servers,
    name: 'rollbox-node',
    token: options.token,
    user: options.user,
    pass: options.password,
    ...(options.credsFile && { authenticator: credsAuthenticator(readCredentials(options.credsFile)) }),
    ...(tls && { tls: tls === true ? {} : tls }),
    inboxPrefix: NODE_INBOX_PREFIX,
    noAsyncTraces: true,
    timeout: 3000,
    maxReconnectAttempts: -1,
    reconnectTimeWait: 100,
    reconnectJitter: 100,
    reconnectJitterTLS: 200,
    // A server that is put back with its credentials must find its nodes still knocking.
    ignoreAuthErrorAbort: true,
    // A frozen or cut-off server closes no socket. Only missed pings tell.
    pingInterval: 2000,
    maxPingOut: 3,
  };
}

/** Throws `denied` at once for wrong credentials, and `unavailable` if no server answers in time. */
export async function openConnection(options: ConnectionOptions): Promise<NatsConnection> {
  const { url, logger, connectWaitMs = CONNECT_WAIT_MS } = options;
  const settings = clientOptions(options);
  const deadlineMs = performance.now() + connectWaitMs;
  for (let tries = 0, refusals = 0; ; tries++) {
    try {
      return await connect(settings);
    } catch (error) {
      const problem = messageOf(error) || 'connection refused';
      const passing = NETWORK_FAULT.test(problem);
      if (error instanceof AuthorizationError && !passing) {
        // A server that reloads its credentials refuses all who are still logging in.
        if (++refusals < REFUSALS_MAX) continue;
        throw failure(
          'denied',
          `NATS at ${url} refused the credentials (${problem}). Check the token, password or credentials file.`,
        );
      }
      if (!passing || performance.now() >= deadlineMs) {
        throw failure(
          'unavailable',
          `Cannot connect to NATS at ${url}: ${problem}. Check the address, that the server runs, and its TLS settings.`,
        );
      }
      if (tries % 20 === 0) logger.warn({ url, problem }, 'waiting for NATS to answer');
      await delay(250);
    }
  }
}
