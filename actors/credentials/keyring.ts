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
import { ended, evolve } from './decide.js';
import { CredentialRecords, isInForce, type Credential, type CredentialEvent } from './records.js';

/** No node accepts a request on records older than this. */
const LEASE_MS = 500;
const GATE_WAIT_MS = 15_000;
/** The journal is kept to about three events for each record, and this many more. */
const SPARE_EVENTS = 64;
const PURGE_EVERY_ENTRIES = 64;
const DECISIONS_AT_ONCE = 32;
/** An entry with an owner is never purged as a finished trajectory. */
const OWNER = 'cluster';

type Decide = (all: readonly Credential[]) => CredentialEvent[] | Promise<CredentialEvent[]>;

interface Waiting {
  readonly decide: Decide;
  readonly resolve: () => void;
  readonly reject: (error: unknown) => void;
}

export class Keyring {
  readonly records: CredentialRecords;
  private readonly inTurn = pLimit(1);
  private readonly waiting: Waiting[] = [];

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

  /**
   * Stores what `decide` makes of the latest records. It decides again if another node writes first. Decisions that
   * come while an append is in flight share the next.
   */
  commit(decide: Decide): Promise<void> {
    return new Promise((resolve, reject) => {
      this.waiting.push({ decide, resolve, reject });
      void this.inTurn(async () => {
        const batch = this.waiting.splice(0, DECISIONS_AT_ONCE);
        try {
          for (let stored = batch.length === 0; !stored;) stored = await this.tryStore(batch);
        } catch (error) {
          for (const waiting of batch) waiting.reject(error);
        }
      });
    });
  }

  /** Answers all of `batch`, unless another node writes first. */
  private async tryStore(batch: readonly Waiting[]): Promise<boolean> {
    const { context, records } = this;
    await records.catchUp();
    const { head, counter, eventCount } = records;
    const statements = records.remembered();
    let all = statements.map(({ credential }) => credential);
    const events: CredentialEvent[] = [];
    const answers: (() => void)[] = [];
    for (const { decide, resolve, reject } of batch) {
      try {
        const decided = await decide(all);
        for (const event of decided) all = evolve(all, event, context.clock.nowMs());
        events.push(...decided);
        answers.push(resolve);
      } catch (error) {
        answers.push(() => reject(error));
      }
    }
    if (events.length > 0) {
      const restated = statements
        .slice(0, 2 * DECISIONS_AT_ONCE)
        .filter(({ position }) => eventCount - position > 3 * statements.length + SPARE_EVENTS)
        .map(({ credential }): CredentialEvent => ({ type: 'issued', credential }));
      const entry = newEntry(context, counter + 1, OWNER, [...restated, ...events]);
      if ((await appendEntry(context, CREDENTIALS_KEY, entry, head)) === 'conflict') return false;
      if (entry.counter % PURGE_EVERY_ENTRIES === 0) {
        const needed = statements[restated.length]?.sequence ?? head;
        detach(context, 'purge old credentials', context.journal.purge(CREDENTIALS_KEY, needed));
      }
      await records.catchUp();
    }
    for (const answer of answers) answer();
    return true;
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
