import type { Use } from '../protocol/info.js';
import type { ResolvedImage } from '../protocol/options.js';
import type { CommandEnd } from '../protocol/results.js';

/** Cells with equal specs can stand in for each other. */
export interface CellSpec {
  readonly image: ResolvedImage;
  /** Laid over the image's, from the cell's start. */
  readonly env: Readonly<Record<string, string>>;
  /** A Python that has imported `preload` and is about to run its file. Every run's `argv` then begins with `argv`. */
  readonly python: { readonly argv: readonly string[]; readonly preload: readonly string[] } | null;
}

export interface RunLimits {
  readonly timeoutMs: number;
  readonly cpuTimeoutMs: number | null;
  readonly outputBytesMax: number;
  readonly cpus: number;
  readonly memoryMb: number;
  readonly diskMb: number;
  readonly processesMax: number;
}

/** A relative path starts from the working folder. */
export interface Run {
  /** Empty: only write the files. */
  readonly argv: readonly string[];
  readonly env: Readonly<Record<string, string>>;
  readonly stdin: Uint8Array;
  readonly mergeStderr: boolean;
  readonly files: Readonly<Record<string, Uint8Array>>;
  readonly returnFiles: readonly string[];
  /** For all the returned files together. */
  readonly returnBytesMax: number;
  /** Later runs start from the files that this one leaves, until `forget`. Only one run's can be kept at a time. */
  readonly keep: boolean;
  readonly limits: RunLimits;
}

export interface RunEnd extends CommandEnd<Uint8Array> {
  /** Null for what is no regular file, or is past `returnBytesMax`. The second also sets `truncated`. */
  readonly files: Readonly<Record<string, Uint8Array | null>>;
}

/** A warm container. Nothing of one run reaches the next, unless it is kept. Calls never overlap, `measure` apart. */
export interface Cell {
  /** It can run no more, and what it kept is gone. */
  readonly spent: boolean;
  /** Whatever the program does is a result. Rejects with a RollboxError that blames the caller or the platform. */
  run(run: Run): Promise<RunEnd>;
  /** Never rejects: a cell that cannot forget is spent. */
  forget(): Promise<void>;
  measure(): Use | null;
  /** Removes all that is left of it. It may be called during a run, and again after a failure. */
  close(): Promise<void>;
}

/** Unlike sandboxes, cells end with the process that holds this object. */
export interface Cells {
  /** As `Backend.resolve`. */
  resolve(image: string, layers: readonly string[]): Promise<ResolvedImage>;
  /** Rejects with `unsupported` if the image cannot be such a cell. A failure leaves nothing behind. */
  open(spec: CellSpec): Promise<Cell>;
}
