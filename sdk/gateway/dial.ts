// Connecting to NATS as a caller, never as the node.
import { randomUUID } from 'node:crypto';
import { parseToken } from '../../actors/protocol/credentials.js';
import { failure, hasCode } from '../../actors/protocol/errors.js';
import { DEFAULTS } from '../../actors/protocol/limits.js';
import type { Logger } from '../../actors/ports/world.js';
import { connect, type ConnectOptions } from '../connect.js';
import type { Dial } from './callers.js';

export interface Cluster {
  readonly url: string;
  readonly tls?: ConnectOptions['tls'];
}

export function dialler({ url, tls }: Cluster, node: string, logger: Logger): Dial {
  const dial: Dial = (token) =>
    connect({
      url,
      tls,
      token,
      // Whatever the daemon's own environment says.
      project: parseToken(token)?.project ?? DEFAULTS.project,
      caller: `gateway on ${node}`,
      onProgress: (message) => logger.info({}, message),
    });
  let refusesStrangers = false;

  return async (token) => {
    // Without authentication, or with a certificate alone, NATS would let any text through as a token.
    refusesStrangers ||= await dial(randomUUID()).then(
      (client) => client.close().then(() => false),
      (error: unknown) => hasCode(error, 'denied') || Promise.reject(error),
    );
    if (!refusesStrangers) {
      const message =
        "This cluster's NATS server accepts any token, so the gateway cannot tell callers from strangers. " +
        'Give the server a token or users.';
      throw failure('denied', message);
    }
    try {
      if (token) return await dial(token);
    } catch (error) {
      if (!hasCode(error, 'denied', 'invalid')) throw error;
    }
    throw failure('denied', 'The credential is wrong or was revoked. "rollbox env" prints a good one.');
  };
}
