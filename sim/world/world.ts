import type { RarePath } from '../../actors/ports/world.js';
import { Dice } from './dice.js';
import { LayerStore } from './layers.js';
import { Scheduler } from './scheduler.js';

/** Faults that strike single calls, each with a probability. */
export const CALL_FAULTS = [
  'message-lost',
  'message-doubled',
  'message-reordered',
  'store-call-lost',
  'append-ack-lost',
  'append-late',
  'backend-failure',
  'rest-call-slow',
  'rest-call-failed',
  'layer-call-late',
] as const;
export type CallFault = (typeof CALL_FAULTS)[number];

/** How long things take. */
export interface Costs {
  /** One way, between two processes, or between a process and the store. */
  readonly hopMs: number;
  /** Each delay is drawn between its cost and this many times its cost. */
  readonly jitter: number;
  /** How long one shard is busy with one append. */
  readonly appendBusyMs: number;
  /** How long a daemon is busy with one message or answer. */
  readonly daemonBusyMs: number;
  /** How long a call to the store waits for its answer. */
  readonly storeTimeoutMs: number;
  /** The longest that a late message or append is held up. */
  readonly lateMs: number;
  /** How long NATS goes on sending to a machine that has vanished. */
  readonly deadClientMs: number;
  readonly createMs: number;
  /** How long a node is busy with one creation. */
  readonly createBusyMs: number;
  readonly destroyMs: number;
  /** One way, between a daemon and a guest. */
  readonly guestHopMs: number;
}

class Tally<Name extends string = string> {
  readonly counts: Partial<Record<Name, number>> = {};

  add(name: Name, count = 1): void {
    this.counts[name] = (this.counts[name] ?? 0) + count;
  }
}

export interface WorldObserver {
  /** A line for the transcript. */
  note(who: string, text: string): void;
  /** The code under test threw where a real process would have died of it. */
  threw(error: unknown): void;
}

/** What every simulated part shares. */
export class SimWorld {
  readonly scheduler: Scheduler;
  odds: Partial<Record<CallFault, number>> = {};
  /** False during an outage of NATS as a whole, and of its store alone. */
  busUp = true;
  storeUp = true;
  readonly layers = new LayerStore();
  readonly faults = new Tally();
  readonly paths = new Tally<RarePath>();
  /** Calls to ports and messages delivered. */
  readonly work = new Tally();
  private readonly delays: Dice;
  private readonly luck: Dice;

  constructor(
    readonly seed: number,
    readonly costs: Costs,
    readonly observer: WorldObserver,
  ) {
    this.scheduler = new Scheduler((error) => observer.threw(error));
    this.delays = this.dice('delays');
    this.luck = this.dice('call faults');
  }

  get nowMs(): number {
    return this.scheduler.nowMs;
  }

  dice(concern: string): Dice {
    return new Dice(this.seed, concern);
  }

  delayMs(costMs: number = this.costs.hopMs): number {
    return this.delays.between(costMs, costMs * this.costs.jitter);
  }

  lateMs(): number {
    return this.delays.spread(this.costs.lateMs / 1000, this.costs.lateMs);
  }

  /** Whether this call is struck by `fault`. */
  strikes(fault: CallFault): boolean {
    if (!this.luck.chance(this.odds[fault] ?? 0)) return false;
    this.faults.add(fault);
    return true;
  }

  /** Runs `body` while rejections that nobody handles count as crashes of the code under test. */
  async watching<T>(body: () => Promise<T>): Promise<T> {
    const others = process.listeners('unhandledRejection');
    const listener = (error: unknown): void => this.observer.threw(error);
    process.removeAllListeners('unhandledRejection').on('unhandledRejection', listener);
    try {
      return await body();
    } finally {
      process.off('unhandledRejection', listener);
      for (const other of others) process.on('unhandledRejection', other);
    }
  }
}
