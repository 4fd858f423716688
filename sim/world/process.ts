import type { Clock } from '../../actors/ports/world.js';
import type { Gate, Scheduler, Task } from './scheduler.js';

/** The wall time at which every run begins. */
export const EPOCH_MS = Date.UTC(2030, 0, 1);

export type Undertaking = 'write' | 'admission' | 'capture';

/** What the processes of one computer share: its wall clock and its link to NATS. */
export class Site {
  skewMs = 0;
  sends = true;
  hears = true;
  /** Set while its NATS server is cut off from the rest: the streams' lengths when that began. */
  horizons: readonly number[] | null = null;
  /** Sites whose messages do not reach this one, though both reach the store. */
  readonly deafTo = new Set<Site>();

  constructor(readonly name: string) {}
}

/**
 * A daemon or a worker. Everything that enters it passes this gate. After a crash nothing does, so its promises
 * never settle and its `finally` blocks never run, while what it had already sent may still land.
 */
export class SimProcess implements Gate, Clock {
  alive = true;
  /** Told as the process begins something that a fault could cut short. */
  tripwire: ((what: Undertaking) => void) | null = null;
  private held: Task[] | null = null;
  private busyUntilMs = 0;
  private readonly startedAtMs: number;

  constructor(
    private readonly scheduler: Scheduler,
    readonly site: Site,
    /** How long it is busy with each message or answer that it receives. */
    private readonly busyMs = 0,
  ) {
    this.startedAtMs = scheduler.nowMs;
  }

  get frozen(): boolean {
    return this.held !== null;
  }

  nowMs(): number {
    return Math.floor(EPOCH_MS + this.scheduler.nowMs + this.site.skewMs);
  }

  monotonicMs(): number {
    return this.scheduler.nowMs - this.startedAtMs;
  }

  after(delayMs: number, callback: () => void): () => void {
    // Like Node's, a timer takes at least a millisecond, so that a loop of timers moves time on.
    const task = this.enter(Math.max(1, delayMs), callback);
    return () => {
      task.run = null;
    };
  }

  enter(delayMs: number, callback: () => void): Task {
    return this.scheduler.after(delayMs, callback, this);
  }

  /** Like `enter`, but in turn with what else the process receives. */
  receive(delayMs: number, callback: () => void): void {
    const { nowMs } = this.scheduler;
    const queueMs = Math.max(0, this.busyUntilMs - nowMs);
    this.busyUntilMs = nowMs + queueMs + this.busyMs;
    this.enter(queueMs + delayMs, callback);
  }

  admits(task: Task): boolean {
    this.held?.push(task);
    return this.alive && !this.held;
  }

  crash(): void {
    this.alive = false;
    this.held = null;
  }

  freeze(): void {
    if (this.alive) this.held ??= [];
  }

  /** What came due meanwhile runs after `lagMs()` each, so a timer may overtake the message that it waited for. */
  thaw(lagMs: () => number): void {
    const held = this.held ?? [];
    this.held = null;
    for (const task of held) this.enter(lagMs(), () => task.run?.());
  }
}
