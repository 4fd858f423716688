// One client for each credential in use. NATS alone decides what a credential may do, and for how long.
import { setTimeout as sleep } from 'node:timers/promises';
import pLimit from 'p-limit';
import { failure, hasCode } from '../../actors/protocol/errors.js';
import type { Client } from '../client/client.js';
import { GATEWAY_LIMITS } from './limits.js';

const CHECK_EVERY_MS = 2000;
const IDLE_MS = 60_000;
const DIALS_AT_ONCE = 16;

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

  constructor(dial: Dial) {
    const inTurn = pLimit(DIALS_AT_ONCE);
    this.#dial = (token) => inTurn(dial, token);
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
    if (this.#byToken.size >= GATEWAY_LIMITS.credentials) {
      throw failure('overloaded', 'Too many different credentials are in use on this node. Try again.');
    }
    const client = this.#dial(token);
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

  async #refusal(token: string, client: Client): Promise<Error | null> {
    try {
      await client.status({ signal: AbortSignal.timeout(CHECK_EVERY_MS) });
      return null;
    } catch (error) {
      if (hasCode(error, 'denied')) return error;
    }
    // A client that NATS has thrown out may look like one in an outage, and a fresh connection tells them apart.
    // Two, since a server that is starting may refuse a good credential for a moment.
    if (!(await this.#refusalOfDial(token))) return null;
    await sleep(CHECK_EVERY_MS, null, { ref: false });
    return this.#refusalOfDial(token);
  }

  #refusalOfDial(token: string): Promise<Error | null> {
    return this.#dial(token).then(
      (client) => client.close().then(() => null),
      (error: unknown) => (hasCode(error, 'denied') ? error : null),
    );
  }

  #drop(token: string, caller: Caller): void {
    if (this.#byToken.get(token) === caller) this.#byToken.delete(token);
    caller.client.then((client) => client.close()).catch(() => {});
  }
}
