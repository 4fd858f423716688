// A node's view of the credentials, and its way to change them.
import pLimit from 'p-limit';
import { NoReply } from '../ports/bus.js';
import { sleep } from '../ports/world.js';
import { decode, encode } from '../protocol/codec.js';
import { GATE_SUBJECT } from '../protocol/credentials.js';
import { errorFrom, failure, messageOf } from '../protocol/errors.js';
import type { Reply } from '../protocol/operations.js';
import { CREDENTIALS_KEY } from '../protocol/subjects.js';
import type { Context } from '../runtime/context.js';
import { appendEntry, newEntry } from '../runtime/entries.js';
import { detach } from '../runtime/patience.js';
import { ended } from './decide.js';
import { CredentialRecords, isInForce, type Credential, type CredentialEvent } from './records.js';

/** No node accepts a request on records older than this. */
const LEASE_MS = 500;
const GATE_WAIT_MS = 15_000;
/** The journal is kept to about two entries for each record, and this many more. */
const SPARE_ENTRIES = 64;
const RESTATED_AT_ONCE = 32;
/** An entry with an owner is never purged as a finished trajectory. */
const OWNER = 'cluster';

export class Keyring {
  readonly records: CredentialRecords;
  private readonly inTurn = pLimit(1);

  constructor(private readonly context: Context) {
    this.records = new CredentialRecords(context.journal, context.clock);
  }

  /** Throws `denied` unless it is in force. */
  async require(id: string): Promise<Credential> {
    await this.records.catchUp(this.records.get(id) ? LEASE_MS : 0);
    const credential = this.records.get(id);
    if (!credential || !isInForce(credential, this.context.clock.nowMs())) throw ended();
    return credential;
  }

  /** Stores what `decide` makes of the latest records. It decides again if another node writes first. */
  commit(decide: (all: Credential[]) => CredentialEvent[] | Promise<CredentialEvent[]>): Promise<void> {
    const { context, records } = this;
    return this.inTurn(async () => {
      for (;;) {
        await records.catchUp();
        const { head, counter } = records;
        const statements = records.remembered();
        const events = await decide(statements.map(({ credential }) => credential));
        if (events.length === 0) return;
        const restated = statements
          .slice(0, RESTATED_AT_ONCE)
          .filter((statement) => counter - statement.counter > 2 * statements.length + SPARE_ENTRIES)
          .map(({ credential }): CredentialEvent => ({ type: 'issued', credential }));
        const entry = newEntry(context, counter + 1, OWNER, [...restated, ...events]);
        if ((await appendEntry(context, CREDENTIALS_KEY, entry, head)) === 'conflict') continue;
        if (entry.counter % SPARE_ENTRIES === 0) {
          const needed = statements[restated.length]?.sequence ?? head;
          detach(context, 'purge old credentials', context.journal.purge(CREDENTIALS_KEY, needed));
        }
        return records.catchUp();
      }
    });
  }

  /** Resolves once a NATS server's users are those of the journal. */
  async awaitGate(): Promise<void> {
    let reply: Reply<unknown>;
    try {
      reply = decode(await this.context.bus.request(GATE_SUBJECT, encode({}), GATE_WAIT_MS)) as typeof reply;
    } catch (error) {
      if (!(error instanceof NoReply)) throw error;
      await this.records.catchUp();
      const neverHadOne = error.reason === 'no-responders' && this.records.head === 0;
      throw failure(
        neverHadOne ? 'unsupported' : 'unavailable',
        `Nothing passes credentials on to NATS (${error.message}). Start the node that has the private server, or ` +
          'run "rollbox credential sync" beside each of your own servers, as docs/credentials.md describes.',
      );
    }
    if ('error' in reply) throw errorFrom(reply.error);
  }

  /** After a revocation: resolves once no node accepts what was revoked, whether or not NATS could be told. */
  async spread(): Promise<void> {
    const { clock, logger } = this.context;
    const told = this.awaitGate().catch((error: unknown) =>
      logger.warn({ cause: messageOf(error) }, 'NATS still admits a revoked credential; nodes refuse it'),
    );
    await Promise.all([told, sleep(clock, LEASE_MS)]);
  }
}
