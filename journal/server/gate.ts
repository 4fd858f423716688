// Keeps one NATS server's users equal to the credentials in force. At a reload, NATS cuts off those that are gone.
import { randomBytes } from 'node:crypto';
import { CredentialRecords, isInForce } from '../../actors/credentials/records.js';
import type { Bus } from '../../actors/ports/bus.js';
import type { Journal } from '../../actors/ports/journal.js';
import { SILENT, sleep, type Clock, type Logger } from '../../actors/ports/world.js';
import { encode } from '../../actors/protocol/codec.js';
import { GATE_SUBJECT } from '../../actors/protocol/credentials.js';
import { errorData, failure, messageOf } from '../../actors/protocol/errors.js';
import { NODE_INBOX_PREFIX } from '../../actors/protocol/subjects.js';
import { openConnection, type ConnectionOptions } from '../nats/connection.js';
import { natsHashOf, usersText, writeUsers, type NatsUser } from './users.js';

/** For expiry, and for a change whose node died before it said so. */
const ROUND_MS = 1000;
const RELOAD_WAIT_MS = 10_000;

export interface GateOptions {
  readonly journal: Journal;
  readonly bus: Bus;
  readonly clock: Clock;
  readonly logger: Logger;
  /** The server's configuration includes it. */
  readonly usersFile: string;
  /** Tells the server to read its configuration again. */
  readonly reload: () => void;
  readonly server: Pick<ConnectionOptions, 'url' | 'tls'>;
}

export class Gate {
  private readonly records: CredentialRecords;
  /** The ids that the server is known to have. */
  private applied: string | null = null;
  private running: Promise<void> = Promise.resolve();
  private waiting: Promise<void> | null = null;

  constructor(private readonly options: GateOptions) {
    this.records = new CredentialRecords(options.journal, options.clock);
  }

  /** Resolves once the server has all that was stored before this call. Callers share a reload. */
  sync(): Promise<void> {
    const begin = (): Promise<void> => {
      this.waiting = null;
      return this.apply();
    };
    return (this.waiting ??= this.running = this.running.then(begin, begin));
  }

  /** Answers nodes and follows the journal, until the returned function is called. */
  open(): () => void {
    const { bus, clock, logger } = this.options;
    const unsubscribe = bus.subscribe(GATE_SUBJECT, ({ replyTo }) => {
      if (!replyTo?.startsWith(`${NODE_INBOX_PREFIX}.`)) return;
      this.sync().then(
        () => bus.publish(replyTo, encode({ value: {} })),
        (error: unknown) =>
          bus.publish(replyTo, encode({ error: errorData('unavailable', messageOf(error)) })),
      );
    });
    let isOpen = true;
    const follow = async (): Promise<void> => {
      for (let failures = 0; isOpen; await sleep(clock, ROUND_MS)) {
        try {
          await this.sync();
          failures = 0;
        } catch (error) {
          if (failures++ % 60 === 2)
            logger.warn({ cause: messageOf(error) }, 'cannot update the users of NATS');
        }
      }
    };
    void follow();
    return () => {
      isOpen = false;
      unsubscribe();
    };
  }

  private async apply(): Promise<void> {
    await this.records.catchUp();
    const nowMs = this.options.clock.nowMs();
    const users = this.records.all().filter((credential) => isInForce(credential, nowMs));
    const ids = users.map(({ id }) => id).join();
    if (ids === this.applied) return;
    this.applied = null;
    await this.load(users);
    this.applied = ids;
  }

  private async load(users: readonly NatsUser[]): Promise<void> {
    const { clock, usersFile, reload, server } = this.options;
    const [user, password] = [`reload-${randomBytes(8).toString('hex')}`, randomBytes(16).toString('hex')];
    writeUsers(usersFile, usersText(users, { id: user, hash: natsHashOf(password) }));
    reload();
    const deadlineMs = clock.monotonicMs() + RELOAD_WAIT_MS;
    for (let pauseMs = 10; ; pauseMs = Math.min(2 * pauseMs, 500)) {
      await sleep(clock, pauseMs);
      try {
        const connection = await openConnection({
          ...server,
          user,
          password,
          connectWaitMs: 0,
          logger: SILENT,
        });
        return await connection.close();
      } catch (error) {
        if (clock.monotonicMs() < deadlineMs) continue;
        throw failure(
          'unavailable',
          `NATS at ${server.url} has not taken up ${usersFile}. Its configuration must include that file inside ` +
            `"authorization", it must be able to read it, and its log says why a reload failed. (${messageOf(error)})`,
        );
      }
    }
  }
}
