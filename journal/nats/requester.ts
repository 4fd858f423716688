import {
  PermissionViolationError,
  createInbox,
  type Msg,
  type MsgHdrs,
  type NatsConnection,
} from '@nats-io/nats-core';
import { NoReply } from '../../actors/ports/bus.js';
import type { Logger } from '../../actors/ports/world.js';
import { messageOf } from '../../actors/protocol/errors.js';
import { NODE_INBOX_PREFIX } from '../../actors/protocol/subjects.js';

const NO_RESPONDERS = 503;

interface Pending {
  readonly subject: string;
  readonly timer: NodeJS.Timeout;
  resolve(reply: Msg): void;
  reject(error: NoReply): void;
}

/**
 * Requests over one inbox. The client's own `request` builds an error, stack and all, for every reply, and lets
 * requests wait out their time after the connection that would have carried the reply has gone.
 */
export class Requester {
  readonly #inbox = createInbox(NODE_INBOX_PREFIX);
  /** By reply subject. */
  readonly #pending = new Map<string, Pending>();
  #count = 0;
  #connected = true;

  constructor(
    readonly connection: NatsConnection,
    readonly logger: Logger,
  ) {
    connection.subscribe(`${this.#inbox}.*`, {
      callback: (error, reply) => {
        if (error) logger.error({ err: error }, 'NATS refuses this node its inbox: check its permissions');
        else this.#receive(reply);
      },
    });
    void this.#watch();
  }

  /** Rejects with NoReply. */
  request(subject: string, data: Uint8Array, timeoutMs: number, headers?: MsgHdrs): Promise<Msg> {
    return new Promise((resolve, reject) => {
      if (!this.#connected || this.connection.isClosed()) {
        return reject(new NoReply('disconnected', 'not connected to NATS'));
      }
      const reply = `${this.#inbox}.${(this.#count++).toString(36)}`;
      try {
        this.connection.publish(subject, data, { reply, headers });
      } catch (error) {
        return reject(new NoReply('denied', `cannot send to ${subject}: ${messageOf(error)}`));
      }
      // After a stall of this process, timers run before sockets are read. The reply may be waiting there.
      const timer = setTimeout(() => setImmediate(() => this.#expire(reply, timeoutMs)), timeoutMs);
      this.#pending.set(reply, { subject, timer, resolve, reject });
    });
  }

  #take(reply: string): Pending | undefined {
    const pending = this.#pending.get(reply);
    this.#pending.delete(reply);
    clearTimeout(pending?.timer);
    return pending;
  }

  #expire(reply: string, timeoutMs: number): void {
    const pending = this.#take(reply);
    pending?.reject(new NoReply('timeout', `no reply from ${pending.subject} in ${timeoutMs} ms`));
  }

  #receive(reply: Msg): void {
    const pending = this.#take(reply.subject);
    if (reply.data.length === 0 && reply.headers?.code === NO_RESPONDERS) {
      pending?.reject(new NoReply('no-responders', `nobody listens on ${pending.subject}`));
    } else pending?.resolve(reply);
  }

  #rejectAll(error: NoReply, subject?: string): void {
    for (const [reply, pending] of this.#pending) {
      if (subject === undefined || pending.subject === subject) this.#take(reply)?.reject(error);
    }
  }

  async #watch(): Promise<void> {
    for await (const status of this.connection.status()) {
      if (status.type === 'disconnect') {
        if (this.#connected) this.logger.warn({ server: status.server }, 'lost the connection to NATS');
        this.#connected = false;
        this.#rejectAll(new NoReply('disconnected', 'lost the connection to NATS'));
      } else if (status.type === 'reconnect') {
        this.logger.info({ server: status.server }, 'connected to NATS again');
        this.#connected = true;
      } else if (status.type === 'error') {
        const { error } = status;
        this.logger.warn({ err: error }, 'NATS reported an error');
        if (error instanceof PermissionViolationError && error.operation === 'publish') {
          this.#rejectAll(new NoReply('denied', error.message), error.subject);
        }
      }
    }
    this.#connected = false;
    this.#rejectAll(new NoReply('disconnected', 'the connection to NATS is closed'));
  }
}
