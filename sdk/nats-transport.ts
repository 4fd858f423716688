// The Transport port over a NATS connection that, once made, reconnects for ever, unless its credential is revoked.
import {
  AuthorizationError,
  connect,
  NoRespondersError,
  PermissionViolationError,
  TimeoutError,
  type NatsConnection,
  type NodeConnectionOptions,
} from '@nats-io/transport-node';
import { NoReply, type Transport } from '../actors/ports/bus.js';
import { holderInboxPrefix, holderSubject, type Login } from '../actors/protocol/credentials.js';
import { messageOf } from '../actors/protocol/errors.js';

const CONNECTION: NodeConnectionOptions = {
  timeout: 10_000,
  maxReconnectAttempts: -1,
  reconnectTimeWait: 200,
  reconnectJitter: 200,
  // A server that is starting, or reloading its accounts, may refuse a good credential for a moment.
  ignoreAuthErrorAbort: true,
  pingInterval: 10_000,
  maxPingOut: 3,
  // Otherwise each request captures two stack traces.
  noAsyncTraces: true,
};

function noReplyFrom(error: unknown): NoReply {
  const cause = (error as Error).cause ?? error;
  if (cause instanceof TimeoutError) return new NoReply('timeout', 'timed out');
  if (cause instanceof NoRespondersError) return new NoReply('no-responders', 'none is listening');
  if (cause instanceof PermissionViolationError) return new NoReply('denied', cause.message);
  return new NoReply('disconnected', messageOf(cause));
}

export class NatsTransport implements Transport {
  readonly #connection: NatsConnection;
  readonly #inFlight = new Set<(error: NoReply) => void>();
  readonly #holder: string | null;
  #connected = true;
  #revoked = false;

  private constructor(connection: NatsConnection, holder: string | null) {
    this.#connection = connection;
    this.#holder = holder;
    void connection.closed().then((error) => (this.#revoked = error instanceof AuthorizationError));
    void this.#followStatus();
  }

  /** One try. Rejects with the NATS client's own error. */
  static async open(options: NodeConnectionOptions, login: Login | null = null): Promise<NatsTransport> {
    const asHolder = login && {
      token: undefined,
      user: login.id,
      pass: login.secret,
      inboxPrefix: holderInboxPrefix(login.id),
      // Two refusals in a row end the connection: a credential that was revoked never comes back.
      ignoreAuthErrorAbort: false,
    };
    return new NatsTransport(await connect({ ...CONNECTION, ...options, ...asHolder }), login?.id ?? null);
  }

  request(subject: string, data: Uint8Array, timeoutMs: number): Promise<Uint8Array> {
    if (this.#revoked) return Promise.reject(new NoReply('denied', 'it was revoked, or has expired'));
    // The NATS client would buffer it, and then drop it at its next try to reconnect.
    if (!this.#connected) return Promise.reject(new NoReply('disconnected', 'NATS cannot be reached'));
    return new Promise((resolve, reject) => {
      this.#inFlight.add(reject);
      this.#connection
        .request(this.#holder ? holderSubject(this.#holder, subject) : subject, data, { timeout: timeoutMs })
        .finally(() => this.#inFlight.delete(reject))
        .then(
          (message) => resolve(message.data),
          (error: unknown) => reject(noReplyFrom(error)),
        );
    });
  }

  close(): Promise<void> {
    return this.#connection.close();
  }

  async #followStatus(): Promise<void> {
    for await (const { type } of this.#connection.status()) {
      if (type === 'reconnect') this.#connected = true;
      if (type !== 'disconnect') continue;
      this.#connected = false;
      for (const reject of this.#inFlight)
        reject(new NoReply('disconnected', 'the connection to NATS broke'));
      this.#inFlight.clear();
    }
  }
}
