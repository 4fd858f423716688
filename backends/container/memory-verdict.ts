// Tells a kill at the sandbox's own memory limit from a kill by a shortage above it.
//
// The kernel counts both alike, but only the first comes with a hit of the sandbox's own limit. A workload cannot
// hit that limit without the counter showing it, so it cannot pass its own kill off as the host's. Where there are
// hits and a shortage too, the kernel's log decides.
import { z } from 'zod';
import { showsServerGone, type PortAnswer, type PortCall } from '../../actors/ports/connections.js';
import { failure } from '../../actors/protocol/errors.js';
import type { StepFacts } from '../guest/index.js';
import type { MemoryCounts } from '../host/sandbox-cgroups.js';

/** A hit is followed by its kill, if any, well within this time. */
const SETTLE_MS = 2000;
const SHORTAGES_KEPT = 64;
const CONNECTIONS_KEPT = 4096;

/** Kills are numbered from 1, as the kernel counts them. */
export const killLedger = z.object({
  /** The kills up to this one have been judged. */
  judged: z.int(),
  /** The limit hits up to this one explain no later kill. */
  spentHits: z.int(),
  /** The lines of the kernel's log up to this one have been taken into account. */
  logged: z.int().default(0),
  /** The first and last kill of each run that was the host's doing. */
  shortages: z.array(z.tuple([z.int(), z.int()])),
  /** The kills up to this one were before the end of some command that has had its verdict. */
  reported: z.int(),
});
export type KillLedger = z.infer<typeof killLedger>;
export const NO_KILLS: KillLedger = { judged: 0, spentHits: 0, logged: 0, shortages: [], reported: 0 };

export interface Evidence extends MemoryCounts {
  /** The kernel log's latest line on a shortage that hit this sandbox, or 0. */
  readonly logged: number;
}

function judgeKills(ledger: KillLedger, { kills, limitHits, logged }: Evidence): KillLedger {
  if (kills <= ledger.judged) return ledger;
  if (limitHits > ledger.spentHits && logged <= ledger.logged) return { ...ledger, judged: kills };
  const shortages: KillLedger['shortages'] = [...ledger.shortages, [ledger.judged + 1, kills]];
  return {
    ...ledger,
    judged: kills,
    logged: Math.max(logged, ledger.logged),
    shortages: shortages.slice(-SHORTAGES_KEPT),
  };
}

type Kills = Pick<StepFacts, 'oomKillsBefore' | 'oomKillsAfter'>;

/** A kill between commands may have taken a server that later ones need, so the next command reports it. */
function metShortage(ledger: KillLedger, { oomKillsBefore, oomKillsAfter }: Kills): boolean {
  const before = Math.min(oomKillsBefore, ledger.reported);
  return (
    before < oomKillsAfter &&
    ledger.shortages.some(([first, last]) => last > before && first <= oomKillsAfter)
  );
}

const shortageError = (): Error =>
  failure(
    'host-memory',
    'The node ran out of memory and killed a process of this sandbox, which was within its own limit. ' +
      'Do not score this rollout; run it again. If this recurs, give the node more memory or fewer sandboxes.',
  );

export interface MemoryPorts {
  counts(): Promise<Evidence>;
  save(ledger: KillLedger): Promise<void>;
  /** For failures of the work that no command waits for. */
  onError(error: unknown): void;
}

export class MemoryVerdicts {
  #ledger: KillLedger;
  /** Work on the ledger takes turns. */
  #turn: Promise<unknown> = Promise.resolve();
  #timer: NodeJS.Timeout | null = null;
  #closed = false;
  readonly #openedSinceShortage = new Set<string>();

  constructor(
    ledger: KillLedger,
    private readonly ports: MemoryPorts,
    private readonly settleMs: number = SETTLE_MS,
  ) {
    this.#ledger = ledger;
  }

  /** Throws `host-memory` if a shortage outside the sandbox touched the command. Reads nothing if none died. */
  async review(facts: Kills): Promise<void> {
    this.#settleLater(null);
    if (facts.oomKillsAfter <= Math.min(facts.oomKillsBefore, this.#ledger.reported)) return;
    const met = await this.#inTurn(async () => {
      const ledger = judgeKills(this.#ledger, await this.ports.counts());
      const seen = Math.min(facts.oomKillsAfter, ledger.judged);
      await this.#keep({ ...ledger, reported: Math.max(ledger.reported, seen) });
      return metShortage(ledger, facts);
    });
    if (met) throw shortageError();
  }

  /**
   * Nothing tells which process served a port. So once a shortage has taken any, a closed port is put down to it, and
   * so is the end of each connection but those that were opened since.
   */
  async reviewPort(call: PortCall, answer: PortAnswer): Promise<void> {
    const opened = this.#openedSinceShortage;
    if (call.kind === 'close') opened.delete(call.connection);
    if (call.kind === 'open' && answer.status === 'open' && this.#ledger.shortages.length > 0) {
      opened.add(call.connection);
      // Callers that died never close theirs.
      if (opened.size > CONNECTIONS_KEPT) opened.delete(opened.values().next().value!);
    }
    if (!showsServerGone(call, answer)) return;
    await this.#inTurn(async () => {
      const counts = await this.ports.counts();
      await this.#keep(judgeKills(this.#ledger, counts));
    });
    if (this.#ledger.shortages.length > 0 && !opened.has(call.connection)) throw shortageError();
  }

  /** Nothing is saved after this has returned. */
  async close(): Promise<void> {
    this.#closed = true;
    if (this.#timer) clearTimeout(this.#timer);
    await this.#turn;
  }

  /** Hits are spent only once they have stood still for a while: the kill for a fresh one may be yet to come. */
  #settleLater(earlierHits: number | null): void {
    if (this.#timer || this.#closed) return;
    const settle = async (): Promise<void> => {
      const counts = await this.ports.counts();
      const ledger = judgeKills(this.#ledger, counts);
      const still = counts.limitHits === earlierHits && counts.kills === this.#ledger.judged;
      await this.#keep(still ? { ...ledger, spentHits: counts.limitHits } : ledger);
      if (counts.limitHits > this.#ledger.spentHits) this.#settleLater(counts.limitHits);
    };
    this.#timer = setTimeout(() => {
      this.#timer = null;
      this.#inTurn(settle).catch(this.ports.onError);
    }, this.settleMs).unref();
  }

  async #keep(ledger: KillLedger): Promise<void> {
    if (ledger === this.#ledger) return;
    if (ledger.shortages !== this.#ledger.shortages) this.#openedSinceShortage.clear();
    this.#ledger = ledger;
    // A full disk must not change this verdict. It only costs the next daemon some of its knowledge.
    if (!this.#closed) await this.ports.save(ledger).catch(this.ports.onError);
  }

  #inTurn<T>(work: () => Promise<T>): Promise<T> {
    const result = this.#turn.then(work);
    this.#turn = result.catch(() => {});
    return result;
  }
}
