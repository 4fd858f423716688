import type { Cell, Cells, Run, RunEnd } from '../../actors/ports/cells.js';
import { failure, type ErrorCode } from '../../actors/protocol/errors.js';
import type { Use } from '../../actors/protocol/info.js';
import type { SimBackend } from './backend.js';
import type { SimProcess } from './process.js';

const OPEN_MS = 50;

/** What all the cells of a cluster have done, by their own account. */
export class CellLedger {
  /** The stdin of each run, and where it began. */
  readonly runs: { readonly stdin: string; readonly node: string }[] = [];
  /** The next runs end with these, in order. */
  readonly failures: ErrorCode[] = [];
}

/** Its programs are a number: they sleep for that many milliseconds, then print which of the cluster's runs they were. */
class SimCell implements Cell {
  spent = false;

  constructor(
    private readonly process: SimProcess,
    private readonly ledger: CellLedger,
  ) {}

  async run({ stdin, files }: Run): Promise<RunEnd> {
    const durationMs = Number(Buffer.concat(Object.values(files)).toString());
    const number = this.ledger.runs.push({
      stdin: Buffer.from(stdin).toString(),
      node: this.process.site.name,
    });
    await new Promise<void>((resolve) => this.process.enter(durationMs, resolve));
    const code = this.spent ? 'lost' : this.ledger.failures.shift();
    this.spent ||= code === 'lost';
    if (code) throw failure(code, 'A simulated failure.');
    // As much output as input, so that a large call has a large result.
    const stdout = Buffer.from(`run ${number}`.padEnd(stdin.length));
    return {
      ...{ kind: 'command', outcome: 'exited', exitCode: 0, signal: null, stdout, stderr: new Uint8Array() },
      ...{ stdoutSizeBytes: stdout.length, stderrSizeBytes: 0, truncated: false, shellEnded: false },
      ...{ durationMs, cpuMs: 0, cpuWaitMs: 0, files: {} },
    };
  }

  async forget(): Promise<void> {}

  measure(): Use {
    return { memoryMb: 6, cacheMb: 0, swapMb: 0, cpuMs: 0 };
  }

  async close(): Promise<void> {
    this.spent = true;
  }
}

export function simCells(process: SimProcess, backend: SimBackend, ledger: CellLedger): Cells {
  return {
    resolve: (image, layers) => backend.resolve(image, layers),
    open: () => new Promise((resolve) => process.enter(OPEN_MS, () => resolve(new SimCell(process, ledger)))),
  };
}
