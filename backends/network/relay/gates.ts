// All the gates of one node.
import { readFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import pLimit from 'p-limit';
import { messageOf } from '../../../actors/protocol/errors.js';
import type { BackendKind } from '../../../actors/protocol/options.js';
import type { Surroundings } from '../policy.js';
import type { Report, Requests } from '../wire.js';
import { Gate, type Room } from './gate.js';
import { addressesOf } from './lookups.js';
import { addTap, addVeth, openPremises } from './namespace.js';
import { ownAddresses } from './own-addresses.js';

/** Descriptors: a gate holds five, and a connection two. */
const GATE_CONNECTIONS = 3;
const SPARE_DESCRIPTORS = 1024;

function connectionsMax(): number {
  const limit = Number(/^Max open files +(\d+)/m.exec(readFileSync('/proc/self/limits', 'utf8'))?.[1]);
  return Math.floor((limit - Math.min(SPARE_DESCRIPTORS, limit / 4)) / 2);
}

export class Gates {
  readonly #gates = new Map<string, { gate: Gate; kind: BackendKind; told: string }>();
  readonly #turns = new Map<string, Promise<unknown>>();
  readonly #limit = pLimit(2 * availableParallelism());
  readonly #room: Room = { left: connectionsMax() };
  /** An address stays closed when NATS's name moves on, or cannot be looked up for a while. */
  readonly #natsAddresses = new Set<string>();
  #given!: Requests['hello']['ask'];
  #around!: Surroundings;

  get isEmpty(): boolean {
    return this.#gates.size === 0 && this.#turns.size === 0;
  }

  async hello(given: Requests['hello']['ask']): Promise<Record<string, BackendKind>> {
    // What an earlier daemon asked for may still be under way.
    await Promise.all(this.#turns.values());
    this.#given = given;
    await this.#lookAround();
    return Object.fromEntries([...this.#gates].map(([id, { kind }]) => [id, kind]));
  }

  set({ id, kind, rules, processes }: Requests['set']['ask']): Promise<string> {
    return this.#inTurn(id, async () => {
      const known = this.#gates.get(id)?.gate;
      if (known) return (await known.apply(this.#around, rules), known.premises.namespace.path);
      if (this.#room.left < GATE_CONNECTIONS) throw new Error('the relay has run out of open files');
      const gate = new Gate(await openPremises(this.#given.program), this.#room);
      const { namespace } = gate.premises;
      try {
        // The rules are there before the link is.
        await gate.apply(this.#around, rules);
        await (processes === null ? addTap(namespace) : addVeth(namespace, processes));
      } catch (error) {
        gate.close();
        throw error;
      }
      this.#gates.set(id, { gate, kind, told: '0 null' });
      this.#room.left -= GATE_CONNECTIONS;
      return namespace.path;
    });
  }

  report(id: string): Promise<Report> {
    return this.#inTurn(
      id,
      async () => this.#gates.get(id)?.gate.report() ?? { totals: [], fault: 'it has no gate' },
    );
  }

  remove(id: string): Promise<null> {
    return this.#inTurn(id, async () => {
      this.#gates.get(id)?.gate.close();
      if (this.#gates.delete(id)) this.#room.left += GATE_CONNECTIONS;
      return null;
    });
  }

  /** Follows the node's addresses, and tells of each report that has changed, if anybody listens. */
  async sweep(tell: ((id: string, report: Report) => void) | null): Promise<void> {
    await this.#lookAround();
    if (!tell) return;
    for (const [id, entry] of [...this.#gates]) {
      const report = await this.report(id);
      const news = `${entry.gate.tally.total} ${report.fault}`;
      if (this.#gates.get(id) === entry && news !== entry.told) tell(id, report);
      entry.told = news;
    }
  }

  async #lookAround(): Promise<void> {
    for (const { host } of this.#given.settings.nats) {
      for (const address of await addressesOf(host).catch(() => []))
        this.#natsAddresses.add(address.toString());
    }
    const own = await ownAddresses();
    // Link-local ones are closed as a whole, and come and go with every container of another engine.
    const guarded = [...new Set([...own, ...this.#natsAddresses])].filter((one) => !one.startsWith('fe80:'));
    const around = { ...this.#given.settings, guarded: guarded.sort() };
    if (JSON.stringify(around) === JSON.stringify(this.#around)) return;
    this.#around = around;
    const renew = async (id: string): Promise<void> => {
      const gate = this.#gates.get(id)?.gate;
      await gate?.apply(this.#around).catch((error: unknown) => (gate.fault ??= messageOf(error)));
    };
    const ids = new Set([...this.#gates.keys(), ...this.#turns.keys()]);
    await Promise.all([...ids].map((id) => this.#inTurn(id, () => renew(id))));
  }

  #inTurn<T>(id: string, work: () => Promise<T>): Promise<T> {
    const done = (this.#turns.get(id) ?? Promise.resolve()).then(() => this.#limit(work));
    const turn: Promise<unknown> = done
      .catch(() => {})
      .then(() => this.#turns.get(id) === turn && this.#turns.delete(id));
    this.#turns.set(id, turn);
    return done;
  }
}
