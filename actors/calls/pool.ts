// A node's warm cells, and the queue for them. The supervisor counts them in its reports.
import pLimit from 'p-limit';
import { FairQueue, type Line } from '../cluster/fair-queue.js';
import type { Cell, CellSpec, Cells } from '../ports/cells.js';
import { LOAN_MS } from '../ports/images.js';
import { failure, type RollboxError } from '../protocol/errors.js';
import { contentName } from '../protocol/images.js';
import type { CallLoad, NodeReport, Use } from '../protocol/info.js';
import type { ResolvedImage } from '../protocol/options.js';
import type { Context } from '../runtime/context.js';
import { detach, persist } from '../runtime/patience.js';
import { defaultCallsMax, roomForCalls, surplusOf } from './pool-policy.js';

const LOAN_RENEWAL_MS = LOAN_MS / 4;

export interface Demand {
  readonly spec: CellSpec;
  readonly cpus: number;
  readonly memoryMb: number;
  /** Projects take turns, and so do the jobs of each. */
  readonly line: Line;
  /** Throws once nobody waits for the call. */
  checkWanted(): void;
}

/** The right to run one call. */
export interface Seat {
  /** The same cell each time, until that is spent. */
  cell(): Promise<Cell>;
}

interface Waiter {
  readonly demand: Demand;
  readonly sinceMs: number;
  admit(): void;
  refuse(error: unknown): void;
}

interface Warm {
  readonly cell: Cell;
  readonly kind: string;
  readonly image: ResolvedImage;
  lentAtMs: number;
  idleSinceMs: number;
}

export class Pool {
  /** What the running calls ask for. */
  readonly asked = { cpus: 0, memoryMb: 0 };
  private readonly queue = new FairQueue<Waiter>();
  /** In the order of arrival. */
  private readonly waiters = new Set<Waiter>();
  private readonly warm = new Set<Warm>();
  /** The longest idle first. */
  private idle: Warm[] = [];
  private running = 0;
  private readonly runningMax: number;
  private readonly starting;
  /** Measuring for each call would cost more than the call, so this is as of the last round. */
  private lastReport: NodeReport | null = null;
  private askedAtReport = { ...this.asked, running: 0 };
  private closed = false;

  constructor(
    private readonly context: Context,
    private readonly cells: Cells,
    private readonly report: () => NodeReport,
  ) {
    const { cpus } = context.host.measure();
    this.runningMax = context.settings.callsMax ?? defaultCallsMax(cpus);
    this.starting = pLimit(Math.max(2, Math.ceil(cpus)));
  }

  get load(): CallLoad {
    return {
      running: this.running,
      runningMax: this.runningMax,
      waiting: this.queue.size,
      cells: this.warm.size,
    };
  }

  /** The node's report, at most a round old, with the present load of calls. */
  get recentReport(): NodeReport {
    const report = this.lastReport ?? this.refresh();
    const since = (what: 'cpus' | 'memoryMb'): number => this.asked[what] - this.askedAtReport[what];
    const { memoryAskedMb, cpusAsked } = report;
    return {
      ...report,
      calls: this.load,
      memoryAskedMb: memoryAskedMb + since('memoryMb'),
      cpusAsked: cpusAsked + since('cpus'),
    };
  }

  measure(): Use[] {
    return [...this.warm].flatMap(({ cell }) => cell.measure() ?? []);
  }

  /** Waits for a seat, and keeps it until `work` has ended. Rejects with `overloaded` if the wait is too long. */
  async seated<T>(demand: Demand, work: (seat: Seat) => Promise<T>): Promise<T> {
    await new Promise<void>((admit, refuse) =>
      this.enqueue({ demand, sinceMs: this.context.clock.monotonicMs(), admit, refuse }),
    );
    const kind = JSON.stringify(demand.spec);
    const held: { warm: Warm | null } = { warm: null };
    const cell = async (): Promise<Cell> => {
      if (held.warm && !held.warm.cell.spent) return held.warm.cell;
      // Whatever ended the last one may have hit the idle ones too.
      const isReplacement = held.warm !== null;
      const idle = (): Warm | null => (isReplacement ? null : this.takeIdle(kind));
      if (held.warm) this.discard(held.warm);
      held.warm = null;
      // One may come free during the wait for a turn to start.
      held.warm = idle() ?? (await this.starting(() => idle() ?? this.open(demand.spec, kind)));
      return held.warm.cell;
    };
    try {
      return await work({ cell });
    } finally {
      if (held.warm) this.giveBack(held.warm);
      this.count(demand, -1);
      this.pump();
    }
  }

  /** Looks at the node afresh: closes the cells that it can spare, and admits or turns away those who wait. */
  round(): void {
    this.lastReport = null;
    if (this.warm.size + this.queue.size === 0) return;
    const { clock, settings } = this.context;
    const nowMs = clock.monotonicMs();
    const idleForMs = this.idle.map(({ idleSinceMs }) => nowMs - idleSinceMs);
    const bounds = { callsMax: this.runningMax, cellIdleMs: settings.cellIdleMs };
    for (const warm of this.idle.splice(0, surplusOf(idleForMs, this.refresh(), bounds))) this.discard(warm);
    for (const warm of this.warm) {
      if (nowMs - warm.lentAtMs < LOAN_RENEWAL_MS) continue;
      warm.lentAtMs = nowMs;
      detach(this.context, "renew the loan of a cell's layers", this.borrow(warm.image));
    }
    for (const waiter of this.waiters) {
      if (nowMs - waiter.sinceMs < settings.queueWaitMs) break;
      this.turnAway(
        waiter,
        this.overloaded(`had no room for this call for ${settings.queueWaitMs / 1000} s`),
      );
    }
    this.pump();
  }

  /** Ends every call and removes every cell, for good. */
  async close(): Promise<void> {
    this.closed = true;
    for (const waiter of this.waiters) this.turnAway(waiter, this.shutDown());
    await Promise.all([...this.warm].map(({ cell }) => cell.close()));
  }

  private refresh(): NodeReport {
    this.askedAtReport = { ...this.asked, running: this.running };
    return (this.lastReport = this.report());
  }

  private overloaded(what: string): RollboxError {
    return failure('overloaded', `Node ${this.context.node} ${what}. Nothing ran. Try again later.`, {
      details: { retryAfterMs: 200 },
    });
  }

  private shutDown(): RollboxError {
    return failure('unavailable', `Node ${this.context.node} is shutting down. Try again.`);
  }

  private enqueue(waiter: Waiter): void {
    if (this.closed) throw this.shutDown();
    const { line } = waiter.demand;
    if (this.queue.size >= this.context.settings.callQueueMax) {
      const full = this.overloaded(`has ${this.queue.size} calls waiting`);
      const victim = this.queue.victimFor(line);
      if (!victim) throw full;
      this.turnAway(victim, full);
    }
    this.queue.push(line, waiter);
    this.waiters.add(waiter);
    this.pump();
  }

  private turnAway(waiter: Waiter, error: RollboxError): void {
    this.queue.remove(waiter.demand.line, waiter);
    this.waiters.delete(waiter);
    waiter.refuse(error);
  }

  private pump(): void {
    while (this.queue.size > 0 && this.running < this.runningMax) {
      if (roomForCalls(this.recentReport) <= Math.max(0, this.running - this.askedAtReport.running)) return;
      const waiter = this.queue.shift() as Waiter;
      this.waiters.delete(waiter);
      try {
        waiter.demand.checkWanted();
        this.count(waiter.demand, 1);
        waiter.admit();
      } catch (error) {
        waiter.refuse(error);
      }
    }
  }

  private count({ cpus, memoryMb }: Demand, sign: 1 | -1): void {
    this.running += sign;
    this.asked.cpus += sign * cpus;
    this.asked.memoryMb += sign * memoryMb;
  }

  /** The most recently used, so that those which are not needed grow old. */
  private takeIdle(kind: string): Warm | null {
    for (let at; (at = this.idle.findLastIndex((warm) => warm.kind === kind)) >= 0;) {
      const [warm] = this.idle.splice(at, 1) as [Warm];
      if (!warm.cell.spent) return warm;
      this.discard(warm);
    }
    return null;
  }

  private giveBack(warm: Warm): void {
    if (warm.cell.spent || this.closed) return this.discard(warm);
    warm.idleSinceMs = this.context.clock.monotonicMs();
    this.idle.push(warm);
  }

  private discard(warm: Warm): void {
    const closing = persist(this.context, 'close a cell', () => warm.cell.close());
    detach(
      this.context,
      'close a cell',
      closing.finally(() => this.warm.delete(warm)),
    );
  }

  /** No journal names a cell's layers, so a loan keeps them from collection. */
  private borrow(image: ResolvedImage): Promise<boolean> {
    const id = contentName(image);
    return this.context.images.lend({ name: id, id, layers: image.layers });
  }

  private async open(spec: CellSpec, kind: string): Promise<Warm> {
    if (this.closed) throw this.shutDown();
    const nowMs = this.context.clock.monotonicMs();
    if (!(await this.borrow(spec.image))) {
      throw failure(
        'layer-unreadable',
        'A layer of the image is missing from the store. Import or build the image again.',
      );
    }
    const warm = {
      cell: await this.cells.open(spec),
      kind,
      image: spec.image,
      lentAtMs: nowMs,
      idleSinceMs: nowMs,
    };
    this.warm.add(warm);
    return warm;
  }
}
