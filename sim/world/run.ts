import type { Work } from '../../actors/ports/backend.js';
import { RollboxError } from '../../actors/protocol/errors.js';
import type { Outcome, OutputPiece } from '../../actors/protocol/results.js';
import type { Box } from './box.js';
import { interpret, type Allocation, type Script } from './commands.js';
import { performFileWork, type Kept } from './files.js';
import { hostShortage } from './memory.js';

const NOTHING = Buffer.alloc(0);
const PIECE_BYTES_MAX = 256 * 1024;

type CommandWork = Extract<Work, { outputBytesMax: number }>;

/** One step inside a guest. It goes on whether or not a daemon is connected. */
export class Run {
  end: Kept | RollboxError | null = null;
  /** Whether the bytes that came with the work have arrived. */
  fed: boolean;
  typedBytes = 0;
  /** The memory that it gives back when it ends. */
  heldMb = 0;
  private stdout: Buffer = NOTHING;
  private stderr: Buffer = NOTHING;
  private input: Buffer = NOTHING;
  private inputOpen: boolean;
  private script: Script | null = null;
  private wantsInput = false;
  private startedAtMs: number | null = null;
  private cancelDeadline: (() => void) | null = null;
  private listeners: (() => void)[] = [];

  constructor(
    private readonly box: Box,
    readonly number: number,
    readonly work: Work,
  ) {
    this.fed = !('data' in work || ('stdin' in work && work.stdin));
    this.inputOpen = work.kind === 'exec' && work.keepStdinOpen;
  }

  get started(): boolean {
    return this.startedAtMs !== null;
  }

  /** Calls back at the next output or at the end. */
  listen(listener: () => void): void {
    this.listeners.push(listener);
  }

  start(): void {
    const { work, box } = this;
    this.startedAtMs = box.nowMs;
    if (!('outputBytesMax' in work)) return this.fed ? this.perform() : undefined;
    if (work.timeoutMs !== null)
      this.cancelDeadline = box.after(work.timeoutMs, () => this.kill('timed-out'));
    const { command } = work;
    this.script = interpret(typeof command === 'string' ? command : (command?.join(' ') ?? 'cat'), {
      variables: work.kind === 'shell' ? box.shellVariables() : { ...box.environment(), ...work.env },
      count: () => ++box.counter,
      print: (stream, data) => {
        const into = work.kind === 'terminal' || work.mergeStderr ? 'stdout' : stream;
        this[into] = Buffer.concat([this[into], data]);
        this.tell();
      },
    });
    this.advance();
  }

  feed(data: Buffer): void {
    if (this.fed || this.end) return;
    this.fed = true;
    this.input = Buffer.concat([data, this.input]);
    if ('outputBytesMax' in this.work) this.offerInput();
    else this.perform();
  }

  kill(outcome: Outcome, signal = 'SIGKILL'): void {
    if ('outputBytesMax' in this.work) this.exit(this.work, outcome, null, signal);
  }

  finish(end: Kept | RollboxError): void {
    if (this.end) return;
    this.end = end;
    this.script = null;
    this.cancelDeadline?.();
    this.box.machine.memory.free(this.box, this.heldMb);
    this.heldMb = 0;
    this.box.finished(this);
    this.tell();
  }

  piece(stream: 'stdout' | 'stderr', offset: number): OutputPiece {
    return { offset, data: this[stream].subarray(offset, offset + PIECE_BYTES_MAX) };
  }

  tell(): void {
    const { listeners } = this;
    this.listeners = [];
    for (const listener of listeners) listener();
  }

  private offerInput(): void {
    if (!this.wantsInput || !this.fed || this.inputOpen) return;
    const { input } = this;
    this.wantsInput = false;
    this.input = NOTHING;
    this.advance(input);
  }

  private advance(input?: Buffer): void {
    const { box } = this;
    if (this.script && box.swapMb > 0) box.machine.memory.touch(box);
    const step = box.alive && this.script?.next(input);
    if (!step) return;
    if (step.done) return this.exit(this.work as CommandWork, 'exited', step.value, null);
    if (typeof step.value === 'object') return this.allocate(step.value);
    if (step.value !== 'input') return void this.box.after(step.value, () => this.advance());
    this.wantsInput = true;
    this.offerInput();
  }

  private allocate({ how, sizeMb }: Allocation): void {
    const { box } = this;
    if (how === 'cache') box.cacheMb += sizeMb;
    else if (sizeMb > box.spec.memoryMb) return this.kill('out-of-memory');
    else {
      if (how === 'hold') this.heldMb += sizeMb;
      box.machine.memory.touch(box, sizeMb);
    }
    this.advance();
  }

  private exit(work: CommandWork, outcome: Outcome, exitCode: number | null, signal: string | null): void {
    const { world } = this.box.machine;
    if (this.end) return;
    if (world.strikes('backend-failure')) {
      return this.finish(hostShortage());
    }
    const max = work.outputBytesMax;
    const cut = (data: Buffer): Buffer =>
      data.length <= max
        ? data
        : Buffer.concat([data.subarray(0, Math.ceil(max / 2)), data.subarray(data.length - (max >> 1))]);
    this.finish({
      kind: 'command',
      outcome,
      exitCode,
      signal,
      stdout: cut(this.stdout),
      stderr: cut(this.stderr),
      stdoutSizeBytes: this.stdout.length,
      stderrSizeBytes: this.stderr.length,
      truncated: this.stdout.length > max || this.stderr.length > max,
      shellEnded: false,
      durationMs: Math.round(this.box.nowMs - (this.startedAtMs ?? this.box.nowMs)),
      cpuMs: 0,
      cpuWaitMs: 0,
    });
  }

  /** The work that is no command, and takes no time. */
  private perform(): void {
    const { work, box } = this;
    if ('path' in work) {
      try {
        return this.finish(performFileWork((box.files ??= new Map()), work, this.input));
      } catch (error) {
        if (error instanceof RollboxError) return this.finish(error);
        throw error;
      }
    }
    if (work.kind === 'kill-all') for (const run of box.runs?.values() ?? []) run.kill('signaled');
    const target = 'step' in work ? box.runs?.get(work.step) : undefined;
    if (work.kind === 'signal') target?.kill('signaled', work.signal);
    if (work.kind === 'input' && target?.inputOpen) {
      target.input = Buffer.concat([target.input, this.input]);
      target.inputOpen = !work.end;
      target.offerInput();
    }
    this.finish({ kind: 'none' });
  }
}
