// The cluster's credentials, folded from their one journal.
import assert from 'node:assert/strict';
import type { Journal, Stored } from '../ports/journal.js';
import type { Clock } from '../ports/world.js';
import type { CredentialInfo } from '../protocol/credentials.js';
import { CREDENTIALS_KEY } from '../protocol/subjects.js';
import { decodeEntry, unreadable } from '../runtime/entries.js';
import { fromStore } from '../runtime/patience.js';

/** One that has ended is remembered for this long, so that a delayed request cannot issue it again. */
const REMEMBERED_MS = 600_000;

export interface Credential extends CredentialInfo {
  /** Of the secret, by bcrypt, as NATS takes it. */
  readonly hash: string;
  /** Tells its project from a later one of the same name. */
  readonly projectStamp: string;
  readonly revokedAtMs: number | null;
}

/** `issued` states a whole record, so stating it again lets the entries before be purged. */
export type CredentialEvent =
  | { readonly type: 'issued'; readonly credential: Credential }
  | { readonly type: 'revoked'; readonly ids: readonly string[] };

export function isInForce({ revokedAtMs, expiresAtMs }: Credential, nowMs: number): boolean {
  return revokedAtMs === null && nowMs < (expiresAtMs ?? Infinity);
}

export function infoOf(credential: Credential): CredentialInfo {
  const { id, project, readOnly, label, issuedBy, issuedAtMs, expiresAtMs } = credential;
  return { id, project, readOnly, label, issuedBy, issuedAtMs, expiresAtMs };
}

interface Statement {
  readonly credential: Credential;
  /** Of the entry that last stated it. */
  readonly sequence: number;
  /** The `eventCount` then. */
  readonly position: number;
}

export class CredentialRecords {
  head = 0;
  counter = 0;
  /** How many this process has folded. */
  eventCount = 0;
  /** In the order of their entries. */
  private statements = new Map<string, Statement>();
  private readAtMs = -Infinity;
  private reading: Promise<void> | null = null;

  constructor(
    private readonly journal: Journal,
    private readonly clock: Clock,
  ) {}

  get(id: string): Credential | undefined {
    return this.statements.get(id)?.credential;
  }

  /** Those that are in force or still remembered, the longest unstated first. */
  remembered(): Statement[] {
    const forgottenMs = this.clock.nowMs() - REMEMBERED_MS;
    for (const [id, { credential }] of this.statements)
      if ((credential.revokedAtMs ?? credential.expiresAtMs ?? Infinity) < forgottenMs)
        this.statements.delete(id);
    return [...this.statements.values()];
  }

  all(): Credential[] {
    return this.remembered().map(({ credential }) => credential);
  }

  /** Resolves once it has all that was stored `ageMaxMs` before this call. Callers share the reading. */
  async catchUp(ageMaxMs = 0): Promise<void> {
    const oldestMs = this.clock.monotonicMs() - ageMaxMs;
    if (this.readAtMs > oldestMs) return;
    // A reading that is under way may have begun too early.
    await this.reading;
    if (this.readAtMs > oldestMs) return;
    await (this.reading ??= this.read().finally(() => (this.reading = null)));
  }

  private async read(): Promise<void> {
    const beganMs = this.clock.monotonicMs();
    const pages: Stored[][] = [];
    for (let after = this.head; ;) {
      const page = await fromStore(this.journal.read(CREDENTIALS_KEY, after));
      const last = page.at(-1);
      if (!last) break;
      pages.push(page);
      after = last.sequence;
    }
    // All at once: after a gap, the records are whole again only at the end.
    for (const stored of pages.flat()) {
      try {
        this.fold(stored);
      } catch (error) {
        throw unreadable(stored, error);
      }
    }
    this.readAtMs = beganMs;
  }

  private fold(stored: Stored): void {
    const { events, counter, atMs } = decodeEntry<CredentialEvent>(stored);
    // What was purged unread may have revoked some. All that still count are stated from here on.
    if (counter !== this.counter + 1) this.statements = new Map();
    for (const event of events) {
      this.eventCount++;
      if (event.type === 'issued') {
        const { credential } = event;
        this.statements.delete(credential.id);
        this.statements.set(credential.id, {
          credential,
          sequence: stored.sequence,
          position: this.eventCount,
        });
        continue;
      }
      assert.equal(event.type, 'revoked', 'its event is unknown');
      for (const known of event.ids.flatMap((id) => this.statements.get(id) ?? [])) {
        const credential = { ...known.credential, revokedAtMs: atMs };
        this.statements.set(credential.id, { ...known, credential });
      }
    }
    this.head = stored.sequence;
    this.counter = counter;
  }
}
