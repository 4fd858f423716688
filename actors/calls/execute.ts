// Compiles a program once and runs it on each input, in a seat of the pool.
import type { Cell, Run, RunEnd } from '../ports/cells.js';
import {
  CALL_LIMITS,
  succeeded,
  type CallInput,
  type CallOutcome,
  type CallProgram,
  type RunResult,
} from '../protocol/calls.js';
import { failure, hasCode } from '../protocol/errors.js';
import type { Language } from '../protocol/languages.js';
import { bytesOf, compileLimitsOf, matches, runLimitsOf } from './plan.js';
import type { Seat } from './pool.js';

/** A run has no effect outside its cell, so one whose cell was lost can be made again. */
const TRIES = 3;
const NOTHING = new Uint8Array();

function sizeOf({ stdout, stderr, files }: RunEnd): number {
  return Object.values(files).reduce((sum, file) => sum + (file?.length ?? 0), stdout.length + stderr.length);
}

export class Execution {
  private readonly files: Run['files'];
  /** Whether the files go into a kept tree that every run starts from. */
  private readonly isStaged: boolean;
  /** The cell that has that tree. */
  private staged: Cell | null = null;
  private roomBytes: number = CALL_LIMITS.resultBytes;

  constructor(
    private readonly seat: Seat,
    private readonly program: CallProgram,
    private readonly language: Language,
  ) {
    const given = Object.entries({ ...program.files, [language.file]: program.code });
    this.files = Object.fromEntries(given.map(([path, content]) => [path, bytesOf(content)]));
    this.isStaged = language.compile != null || program.inputs.length > 1;
  }

  /** `checkWanted` throws once nobody waits for the outcome. */
  async perform(checkWanted: () => void): Promise<CallOutcome> {
    try {
      const staging = this.isStaged ? await this.withCell((cell) => this.stage(cell)) : null;
      const { files: _files, ...end } = staging ?? {};
      const compile = this.language.compile ? (end as CallOutcome['compile']) : null;
      const runs: RunResult[] = [];
      if (compile && !succeeded(compile)) return { compile, runs };
      for (const input of this.program.inputs) {
        checkWanted();
        const run = await this.withCell((cell) => this.run(cell, input));
        runs.push(run);
        if (this.program.stopOnFailure && !succeeded(run)) break;
      }
      return { compile, runs };
    } finally {
      if (this.staged && !this.staged.spent) await this.staged.forget();
    }
  }

  private async withCell<T>(work: (cell: Cell) => Promise<T>): Promise<T> {
    for (let tries = 1; ; tries++) {
      try {
        return await work(await this.seat.cell());
      } catch (error) {
        if (tries === TRIES || !hasCode(error, 'lost', 'start-failed')) throw error;
      }
    }
  }

  private stage(cell: Cell): Promise<RunEnd> {
    this.staged = cell;
    return cell.run({
      ...{
        argv: this.language.compile ?? [],
        env: this.program.env ?? {},
        stdin: NOTHING,
        mergeStderr: false,
      },
      ...{ files: this.files, returnFiles: [], returnBytesMax: 0, keep: true },
      limits: compileLimitsOf(this.program),
    });
  }

  private async run(cell: Cell, { stdin, args, expected }: CallInput): Promise<RunResult> {
    const { program, isStaged } = this;
    // An earlier run has used its cell up.
    if (isStaged && cell !== this.staged && !succeeded(await this.stage(cell))) {
      throw failure(
        'stalled',
        'The program compiled once, and not again in a new container. Make the call again.',
      );
    }
    const limits = runLimitsOf(program);
    const wanted = expected == null ? null : bytesOf(expected);
    const shownBytes = Math.min(limits.outputBytesMax, Math.floor(this.roomBytes / 2));
    // However little is shown, a right answer must be seen whole, with white space to spare.
    const outputBytesMax = wanted ? Math.max(limits.outputBytesMax, 2 * wanted.length + 4096) : shownBytes;
    const end = await cell.run({
      ...{ argv: [...this.language.run, ...(args ?? [])], env: program.env ?? {}, stdin: bytesOf(stdin) },
      ...{ mergeStderr: program.mergeStderr ?? false, files: isStaged ? {} : this.files, keep: false },
      ...{ returnFiles: program.returnFiles ?? [], returnBytesMax: this.roomBytes },
      limits: { ...limits, outputBytesMax },
    });
    const matched = wanted && end.stdout.length === end.stdoutSizeBytes && matches(end.stdout, wanted);
    const [stdout, stderr] = [shortened(end.stdout, shownBytes), shortened(end.stderr, shownBytes)];
    const truncated = end.truncated || stdout !== end.stdout || stderr !== end.stderr;
    const result = { ...end, stdout, stderr, truncated, matched };
    this.roomBytes = Math.max(0, this.roomBytes - sizeOf(result));
    return result;
  }
}

function shortened(bytes: Uint8Array, bytesMax: number): Uint8Array {
  if (bytes.length <= bytesMax) return bytes;
  const tail = Math.floor(bytesMax / 2);
  return Buffer.concat([bytes.subarray(0, bytesMax - tail), bytes.subarray(bytes.length - tail)]);
}
