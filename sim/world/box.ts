import type { Work } from '../../actors/ports/backend.js';
import type { NetworkRules } from '../../actors/protocol/network.js';
import type { SandboxSpec } from '../../actors/protocol/options.js';
import type { Files } from './files.js';
import type { SimGuest } from './guest.js';
import type { Layer } from './layers.js';
import type { Machine } from './machine.js';
import { Run } from './run.js';
import type { Gate, Task } from './scheduler.js';

const ROUNDING_MS = 1e-6;

/** A sandbox on a machine. Its tables are null while it has no use for them, as hundreds of thousands idle. */
export class Box implements Gate {
  /** False until it has started, and once it is dead. What is left of it stays until it is destroyed. */
  alive = false;
  network: NetworkRules | null = null;
  highWater = 0;
  counter = 0;
  /** Only the machine's `Memory` changes these two. */
  memoryMb = 0;
  swapMb = 0;
  cacheMb = 0;
  /** The steps that are not yet acknowledged. */
  runs: Map<number, Run> | null = null;
  files: Files | null = null;
  secretValues: readonly string[] | null = null;
  /** The latest connection. A new one closes the old. */
  guest: SimGuest | null = null;
  /** It is frozen for a snapshot, and not for a pause. */
  packing = false;
  private frozenAtMs: number | null = null;
  private stoppedMs = 0;
  /** What came due while it was frozen. */
  private parked: (() => void)[] | null = null;
  private secrets: Readonly<Record<string, string>> | null = null;
  private shell: Record<string, string> | null = null;

  constructor(
    readonly machine: Machine,
    readonly id: string,
    readonly incarnation: number,
    readonly spec: Pick<SandboxSpec, 'env' | 'memoryMb'>,
  ) {}

  admits(): boolean {
    return this.alive;
  }

  get frozen(): boolean {
    return this.frozenAtMs !== null;
  }

  /** The guest's clock, which stands still while it is frozen. */
  get nowMs(): number {
    return (this.frozenAtMs ?? this.machine.world.nowMs) - this.stoppedMs;
  }

  /** A timer on the guest's clock. Returns what cancels it. */
  after(delayMs: number, callback: () => void): () => void {
    const { scheduler } = this.machine.world;
    const dueMs = this.nowMs + delayMs;
    let task: Task | null;
    const look = (): void => {
      if (!task) return;
      if (this.frozen) this.whenAwake(look);
      else if (dueMs - this.nowMs > ROUNDING_MS) task = scheduler.after(dueMs - this.nowMs, look, this);
      else callback();
    };
    task = scheduler.after(delayMs, look, this);
    return () => {
      if (task) task.run = null;
      task = null;
    };
  }

  whenAwake(callback: () => void): void {
    if (this.frozen) (this.parked ??= []).push(callback);
    else callback();
  }

  freeze(packing = false): void {
    this.packing = packing;
    this.frozenAtMs ??= this.machine.world.nowMs;
  }

  thaw(): void {
    const { parked } = this;
    this.stoppedMs = this.machine.world.nowMs - this.nowMs;
    this.frozenAtMs = this.parked = null;
    this.packing = false;
    for (const callback of parked ?? []) if (this.alive) callback();
  }

  pack(): Layer {
    const { id: origin, highWater, counter, files } = this;
    const unfinished = [...(this.runs?.values() ?? [])].filter(({ end }) => !end).map(({ number }) => number);
    return { origin, highWater, unfinished, counter, files: files && new Map(files) };
  }

  unpack(layer: Layer | undefined): void {
    this.counter = layer?.counter ?? 0;
    this.files = layer?.files ? new Map(layer.files) : null;
  }

  environment(): Record<string, string> {
    return { ...this.spec.env, ...this.secrets };
  }

  shellVariables(): Record<string, string> {
    return (this.shell ??= this.environment());
  }

  addSecrets(secrets: Readonly<Record<string, string>>): void {
    const values = Object.values(secrets);
    if (values.length === 0) return;
    this.secrets = { ...this.secrets, ...secrets };
    this.secretValues = [...new Set([...(this.secretValues ?? []), ...values])];
  }

  /** The step, begun now if it is new. Null if it is forgotten. */
  take(number: number, work: Work): Run | null {
    if (number <= this.highWater) return this.runs?.get(number) ?? null;
    return this.begin(number, work);
  }

  begin(number: number, work: Work): Run {
    const run = new Run(this, number, work);
    this.highWater = Math.max(this.highWater, number);
    (this.runs ??= new Map()).set(number, run);
    this.machine.ledger.began(this, number, work);
    if (work.kind === 'shell') this.turnShell();
    else run.start();
    return run;
  }

  finished(run: Run): void {
    this.machine.ledger.ended(this, run.number, run.end!);
    if (run.work.kind === 'kill-all') this.shell = null;
    if (run.work.kind === 'shell') this.after(0, () => this.turnShell());
  }

  forget(number: number): void {
    this.machine.ledger.acknowledged(this, number);
    this.runs?.delete(number);
    if (this.runs?.size === 0) this.runs = null;
  }

  /** Ends it, and fails whatever a daemon waits for. */
  end(): void {
    this.alive = false;
    this.machine.memory.free(this);
    for (const run of this.runs?.values() ?? []) run.tell();
  }

  private turnShell(): void {
    const next = [...(this.runs?.values() ?? [])].find((run) => run.work.kind === 'shell' && !run.end);
    if (next && !next.started) next.start();
  }
}
