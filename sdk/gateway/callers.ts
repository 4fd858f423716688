// One client for each credential in use. NATS alone decides what a credential may do, and for how long.
import { setTimeout as sleep } from 'node:timers/promises';
import { failure, hasCode } from '../../actors/protocol/errors.js';
import type { Client } from '../client/client.js';
import { GATEWAY_LIMITS } from './limits.js';

const CHECK_EVERY_MS = 2000;
const IDLE_MS = 60_000;

/** Connects with `token`, or throws `denied`. */
export type Dial = (token: string) => Promise<Client>;

export interface Lease {
  readonly client: Promise<Client>;
  release(): void;
}

interface Caller {
  readonly client: Promise<Client>;
  /** One for each lease. Hears of a revocation. */
  readonly holders: Set<{ readonly revoked: (error: Error) => void }>;
  usedAtMs: number;
}

export class Callers {
  readonly #dial: Dial;
  readonly #byToken = new Map<string, Caller>();
  #dialling = 0;

  constructor(dial: Dial) {
    this.#dial = dial;
  }

  lease(token: string, revoked: (error: Error) => void): Lease {
    const caller = this.#byToken.get(token) ?? this.#admit(token);
    const holder = { revoked };
    caller.holders.add(holder);
    return {
      client: caller.client,
      release() {
        caller.holders.delete(holder);
        caller.usedAtMs = performance.now();
      },
    };
  }

  #admit(token: string): Caller {
    if (this.#byToken.size >= GATEWAY_LIMITS.credentials) {
      const idle = [...this.#byToken].find(([, caller]) => caller.holders.size === 0);
      if (idle) this.#drop(...idle);
    }
    if (this.#byToken.size >= GATEWAY_LIMITS.credentials || this.#dialling >= GATEWAY_LIMITS.dials) {
      throw failure('overloaded', 'Too many different credentials are in use on this node. Try again.');
    }
    this.#dialling++;
    const client = this.#dial(token).finally(() => this.#dialling--);
    const caller: Caller = { client, holders: new Set(), usedAtMs: performance.now() };
    this.#byToken.set(token, caller);
    client.then(
      (connected) => this.#watch(token, caller, connected),
      () => this.#drop(token, caller),
    );
    return caller;
  }

  async #watch(token: string, caller: Caller, client: Client): Promise<void> {
    for (;;) {
      await sleep(CHECK_EVERY_MS, null, { ref: false });
      if (this.#byToken.get(token) !== caller) return;
      if (caller.holders.size === 0) {
        if (performance.now() - caller.usedAtMs > IDLE_MS) return this.#drop(token, caller);
        continue;
      }
      const refusal = await this.#refusal(token, client);
      if (!refusal) continue;
      for (const { revoked } of caller.holders) revoked(refusal);
      return this.#drop(token, caller);
    }
  }

  /** A client that NATS has thrown out looks like one in an outage. A fresh connection tells them apart. */
  async #refusal(token: string, client: Client): Promise<Error | null> {
    return client
      .status({ signal: AbortSignal.timeout(CHECK_EVERY_MS) })
      .catch(async () => (await this.#dial(token)).close())
      .then(
        () => null,
        (error: unknown) => (hasCode(error, 'denied') ? error : null),
      );
  }

  #drop(token: string, caller: Caller): void {
    if (this.#byToken.get(token) === caller) this.#byToken.delete(token);
    caller.client.then((client) => client.close()).catch(() => {});
  }
}
