// What callers pass in and get back. docs/sdk.md is the reference.
import type { Action } from '../../actors/protocol/actions.js';
import type { ErrorData } from '../../actors/protocol/errors.js';
import type { SandboxEvent } from '../../actors/protocol/events.js';
import type { Labels } from '../../actors/protocol/fields.js';
import type { SandboxInfo, SandboxStatus } from '../../actors/protocol/info.js';
import type { FAULT_KINDS, Replies } from '../../actors/protocol/operations.js';
import type { NetworkRules } from '../../actors/protocol/network.js';
import type { DeadlineAction, IfExists, SandboxOptions } from '../../actors/protocol/options.js';
import type { CommandEnd, FileEntry } from '../../actors/protocol/results.js';
import type { HistoryCall } from './calls.js';

/** A script, or an argv array. */
export type Command = string | readonly string[];
/** Text goes as UTF-8. */
export type Data = string | Uint8Array;
export type FaultKind = (typeof FAULT_KINDS)[number];
export type ClusterStatus = Replies['status'];

export interface WaitOptions {
  /** Abandons the wait, never the work. The call rejects with the signal's reason. */
  readonly signal?: AbortSignal | null;
}

export interface StepOptions extends WaitOptions {
  /** The step's id. Without one, its id is its position in the order of calls. */
  readonly key?: string | null;
}

export interface OpenOptions extends Omit<SandboxOptions, 'layers' | 'network'>, WaitOptions {
  /** The same name is the same sandbox. Default: a fresh one. */
  readonly name?: string | null;
  readonly ifExists?: IfExists | null;
  readonly layers?: readonly string[] | null;
  /** What it may reach. Default: nothing. */
  readonly network?: NetworkRules | null;
  readonly labels?: Labels | null;
  readonly secrets?: Secrets | null;
}

export type Secrets = Readonly<Record<string, string>>;

export interface SnapshotOptions extends StepOptions {
  /** Also saves the image under this name, which keeps it from being collected. */
  readonly name?: string | null;
}

export interface ForkOptions extends StepOptions {
  /** One for each child. Default: the parent's name, then `/fork-STEP.INDEX`. */
  readonly names?: readonly string[] | null;
  /** Laid over the parent's. */
  readonly labels?: Labels | null;
  /** Default: 'files'. */
  readonly carry?: 'files' | 'memory' | null;
}

interface Bounds {
  readonly timeoutMs?: number | null;
  readonly cpuTimeoutMs?: number | null;
  readonly outputBytesMax?: number | null;
}

interface Place {
  readonly cwd?: string | null;
  readonly env?: Readonly<Record<string, string>> | null;
  readonly user?: string | null;
}

interface Streams {
  readonly stdin?: Data | null;
  readonly mergeStderr?: boolean | null;
}

/** Each gets every kept byte of its stream once, as text and as it came, before the call resolves. */
export interface Listeners {
  readonly onStdout?: ((text: string, bytes: Uint8Array) => unknown) | null;
  readonly onStderr?: ((text: string, bytes: Uint8Array) => unknown) | null;
}

export interface ShellOptions extends StepOptions, Bounds, Streams, Listeners {}
export interface ExecOptions extends ShellOptions, Place {}

export interface SpawnOptions extends StepOptions, Bounds, Place, Streams {
  /** Lets `stdin.write` feed the process. */
  readonly keepStdinOpen?: boolean | null;
}

export interface TerminalOptions extends StepOptions, Bounds, Place {
  /** Default: an interactive shell. */
  readonly command?: Command | null;
  /** Default: 80 by 24. */
  readonly columns?: number | null;
  readonly rows?: number | null;
}

export interface WriteOptions extends StepOptions {
  readonly mode?: number | null;
  readonly user?: string | null;
}

export interface RememberOptions extends WaitOptions {
  /** What the value was made from. Other inputs under the same key get `diverged`. */
  readonly inputs?: unknown;
}

export interface OutputOptions extends WaitOptions {
  readonly stdoutOffset?: number | null;
  readonly stderrOffset?: number | null;
}

export interface CommandResult extends Omit<CommandEnd<string>, 'kind'> {
  /** It exited with 0. */
  readonly ok: boolean;
  readonly stdoutRaw: Uint8Array;
  readonly stderrRaw: Uint8Array;
  /** The step was accepted before this worker opened the sandbox. */
  readonly replayed: boolean;
}

export interface OutputChunk {
  readonly stream: 'stdout' | 'stderr';
  /** Where `data` begins in its stream. To go on later, ask for `offset + data.length`. */
  readonly offset: number;
  readonly data: Uint8Array;
  /** `data` as text. A character that two chunks share comes with the second. */
  readonly text: string;
}

export interface KeyboardOptions extends StepOptions {
  /** The pause after each key. Default: 10. */
  readonly delayMs?: number;
}

export interface MouseOptions extends StepOptions {
  /** Keys that are down throughout, as in "shift" or "ctrl+alt". */
  readonly hold?: string;
}

export interface ButtonOptions extends MouseOptions {
  /** Default: 'left'. */
  readonly button?: 'left' | 'middle' | 'right';
}

export interface ScrollOptions extends MouseOptions {
  /** Clicks of the wheel. Negative is up. */
  readonly down: number;
}

export interface SerialWriteOptions extends StepOptions {
  /** How long to wait for a machine that reads too little. Default: a minute. */
  readonly timeoutMs?: number;
}

export interface SerialReadOptions extends StepOptions {
  /** Among all the bytes that the machine has ever sent. Default: 0. */
  readonly offset?: number;
  readonly until?: string;
  /** How long to wait for `until`. Default: a minute. */
  readonly timeoutMs?: number;
}

export interface SerialOutput {
  readonly text: string;
  readonly data: Uint8Array;
  /** Past the one asked for only if the log has dropped the bytes between. */
  readonly offset: number;
  readonly nextOffset: number;
  /** The output ends with `until`. False if the time ran out first. */
  readonly found: boolean;
}

export interface HistoryStep {
  readonly number: number;
  /** Its key, or else its position. */
  readonly id: string | number;
  readonly caller: string;
  readonly action: Action;
  readonly acceptedAtMs: number;
  /** Null while it runs. */
  readonly finishedAtMs: number | null;
  /** Set for a command, a background process or a terminal that has a result. */
  readonly result: CommandResult | null;
  /** What a `read` or a `screenshot` (bytes), a `list`, a `remember` or a serial read gave, a snapshot's image, or a
   * fork's children. A large file or picture is shown as `{ blob, sizeBytes }`. */
  readonly value: Uint8Array | readonly FileEntry[] | NonNullable<unknown> | null;
  readonly error: ErrorData | null;
}

export interface History {
  readonly sandbox: SandboxInfo;
  readonly steps: readonly HistoryStep[];
  /** The calls that name this attempt as their `parent`, in the order of their ends. */
  readonly calls: readonly HistoryCall[];
  /** The journal as it is stored, with tokens blanked. */
  readonly events: readonly (SandboxEvent & { readonly atMs: number })[];
}

export interface HistoryOptions extends WaitOptions {
  /** From 1. Default: the latest. */
  readonly attempt?: number | null;
}

export interface ListOptions extends WaitOptions {
  readonly labels?: Labels | null;
  readonly statuses?: readonly SandboxStatus[] | null;
}

/** A name, or labels that must all match. */
export type Selector = string | { readonly name: string } | { readonly labels: Labels };

export interface DrainOptions extends WaitOptions {
  /** Ends the node's sandboxes now, as `evicted`. */
  readonly evict?: boolean | null;
  /** Lets the node take sandboxes again. */
  readonly undo?: boolean | null;
}

/** What `files.upload` or `files.download` moved. */
export interface Transferred {
  readonly fileCount: number;
  readonly sizeBytes: number;
  /** Links and special files in a downloaded folder, which are not copied. Paths in the sandbox. */
  readonly skipped: readonly string[];
}

export interface DeadlineOptions extends WaitOptions {
  /** Default: as before, or else the sandbox's `onDeadline`. */
  readonly action?: DeadlineAction | null;
  /** Changes nothing unless it gives the sandbox more time. */
  readonly onlyLater?: boolean | null;
}

export interface MeasureOptions extends WaitOptions {
  /** Measures its files too, which may visit every one. */
  readonly disk?: boolean | null;
}

export interface UsageOptions extends WaitOptions {
  /** The most sandboxes to list. Default: 20. */
  readonly limit?: number | null;
}
