import type { ErrorData } from './errors.js';
import type { Payload } from './fields.js';

export type Outcome = 'exited' | 'signaled' | 'timed-out' | 'out-of-memory';

/** A command's outcome, with 'exited' split by its code. */
export function commandOutcome(end: {
  readonly outcome: Outcome;
  readonly exitCode: number | null;
}): Exclude<Outcome, 'exited'> | 'ok' | 'failed' {
  if (end.outcome !== 'exited') return end.outcome;
  return end.exitCode === 0 ? 'ok' : 'failed';
}

/** How a command ended. `Bytes` is the form that its output takes. */
export interface CommandEnd<Bytes> {
  readonly kind: 'command';
  readonly outcome: Outcome;
  /** Null unless the outcome is 'exited'. */
  readonly exitCode: number | null;
  /** A name such as "SIGKILL". Null if the outcome is 'exited'. */
  readonly signal: string | null;
  /** Past `outputBytesMax`: the first ceil(max / 2) bytes and then the last floor(max / 2), with no marker. */
  readonly stdout: Bytes;
  readonly stderr: Bytes;
  /** All that was written, kept or not. */
  readonly stdoutSizeBytes: number;
  readonly stderrSizeBytes: number;
  readonly truncated: boolean;
  /** The persistent shell ended during this step. The next step gets a new one. */
  readonly shellEnded: boolean;
  readonly durationMs: number;
  readonly cpuMs: number;
  /** Time spent ready to run but waiting for a core. */
  readonly cpuWaitMs: number;
}

export interface FileEntry {
  readonly name: string;
  readonly type: 'file' | 'directory' | 'symlink' | 'other';
  readonly sizeBytes: number;
  readonly mode: number;
}

export interface Child {
  readonly name: string;
  readonly id: string;
}

/** `data` is the content for `read`; for `list` (FileEntry[], sorted) and `remember` it is MessagePack. */
export type StepResult =
  | CommandEnd<Payload>
  | { readonly kind: 'data'; readonly data: Payload }
  | { readonly kind: 'image'; readonly image: string }
  | { readonly kind: 'children'; readonly children: readonly Child[] }
  | { readonly kind: 'none' };

/** Exactly one of the two is set. */
export interface StepEnd {
  readonly result?: StepResult | null;
  readonly error?: ErrorData | null;
}

/**
 * A piece of one output stream. `offset` counts all bytes ever written to it, and is past the offset that was
 * asked for only where the bytes between were dropped by the output limit.
 */
export interface OutputPiece {
  readonly offset: number;
  readonly data: Uint8Array;
}

export interface OutputPieces {
  readonly stdout: OutputPiece;
  readonly stderr: OutputPiece;
}
