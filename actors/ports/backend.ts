import type { SignalName } from '../protocol/actions.js';
import type { Reclaimable } from '../protocol/events.js';
import type { Use } from '../protocol/info.js';
import type { NetworkRules, Refusal } from '../protocol/network.js';
import type { Accelerator, BackendKind, ResolvedImage, SandboxSpec } from '../protocol/options.js';
import type { CommandEnd, FileEntry, OutputPieces } from '../protocol/results.js';
import type { PortAnswer, PortCall } from './connections.js';
import type { ScreenResult, ScreenWork } from './screen.js';

/** Bytes for a step. Reading may stall while the store is away, and may start again from any offset. */
export interface Source {
  readonly sizeBytes: number;
  read(offset: number): AsyncIterable<Uint8Array>;
}

interface Bounds {
  /** Counted from the moment the command starts, not while it is queued. Null: no limit. */
  readonly timeoutMs: number | null;
  readonly cpuTimeoutMs: number | null;
  readonly outputBytesMax: number;
}

interface Place {
  /** Null: the image's. A relative path starts from the image's working folder, in file calls too. */
  readonly cwd: string | null;
  /** Laid over the image's, the sandbox's and the secrets, in that order. */
  readonly env: Readonly<Record<string, string>>;
  readonly user: string | null;
}

interface Streams {
  /** Null: closed at once. */
  readonly stdin: Source | null;
  readonly mergeStderr: boolean;
}

type Command = string | readonly string[];
export interface TerminalSize {
  readonly columns: number;
  readonly rows: number;
}

/** An action after defaults. actors/protocol/actions.ts says what each means. */
export type Work =
  | ({ readonly kind: 'exec'; readonly command: Command; readonly keepStdinOpen: boolean } & Bounds &
      Place &
      Streams)
  | ({ readonly kind: 'shell'; readonly command: string } & Bounds & Streams)
  | ({ readonly kind: 'terminal'; readonly command: Command | null } & Bounds & Place & TerminalSize)
  | { readonly kind: 'signal'; readonly step: number; readonly signal: SignalName }
  /** Ends once the bytes are handed over, or the process has ended or closed its stdin. */
  | { readonly kind: 'input'; readonly step: number; readonly data: Source; readonly end: boolean }
  | { readonly kind: 'kill-all' }
  | {
      readonly kind: 'write';
      readonly path: string;
      readonly data: Source;
      /** Null: that of the file being replaced, or else 0644. */
      readonly mode: number | null;
      /** The owner. Null: that of the file being replaced, or else the image's user. */
      readonly user: string | null;
    }
  /** Regular files only, and `file-error` past `bytesMax`. */
  | { readonly kind: 'read'; readonly path: string; readonly bytesMax: number }
  | { readonly kind: 'list'; readonly path: string; readonly entriesMax: number }
  | { readonly kind: 'remove'; readonly path: string };

export type WorkResult =
  | CommandEnd<Uint8Array>
  /** Read once, as slowly as the reader likes. Iterating may throw as `run` does. */
  | { readonly kind: 'content'; readonly chunks: AsyncIterable<Uint8Array> }
  | { readonly kind: 'entries'; readonly entries: readonly FileEntry[] }
  | { readonly kind: 'none' };

/**
 * The agent inside one running sandbox. Methods reject with a RollboxError: `lost` if the guest is gone,
 * otherwise an error that is recorded as the step's end.
 */
export interface Guest {
  /** The highest step number that it had begun when this connection was made. */
  readonly highWater: number;
  /** Only for a VM. It goes into the sandbox's record. */
  readonly accelerator?: Accelerator;
  /** Every secret value that it was ever given. They are kept in its memory only, and come back on adoption. */
  readonly secretValues: readonly string[];

  /** Adds to the environment of processes that start later. Steps that are run after this call see them. */
  setSecrets(secrets: Readonly<Record<string, string>>): Promise<void>;

  /**
   * Begins step `number`, or joins it if the guest has it already, and gives its end. Calls are made in the order
   * of their numbers, with gaps, once for each Guest object, without waiting for each other. Steps begin in that
   * order, though `shell` steps queue. A step at or below the high-water mark is never begun: if the guest no
   * longer has it, that is `outcome-unknown`. (A `read` or `list` that was cut short may read again.)
   */
  run(number: number, work: Work): Promise<WorkResult>;
  /**
   * Only for a full VM. As `run`, with which it shares the numbers. Input is sent at most once, and in that order:
   * where an earlier daemon may have sent part of it, that is `outcome-unknown`.
   */
  screen?(number: number, work: ScreenWork): Promise<ScreenResult>;
  /** The step's end is in the journal, so the guest may forget it. Never throws. */
  acknowledge(number: number): void;

  /**
   * The output of a step that was passed to `run`, from the offsets on, at most 256 KiB a stream. Waits up to
   * `waitMs` for some, or for the step's end. Empty pieces if the guest does not have the step.
   */
  output(number: number, stdoutOffset: number, stderrOffset: number, waitMs: number): Promise<OutputPieces>;
  /** Gives a terminal the part of `data` that is new to it, as far as it has room. Returns its count of input. */
  type(number: number, offset: number, data: Uint8Array): Promise<number>;
  resize(number: number, size: TerminalSize): Promise<void>;
  /** Throws `unsupported` if the guest is too old, or the machine has none. */
  port(call: PortCall): Promise<PortAnswer>;
}

export interface Placement {
  readonly id: string;
  readonly incarnation: number;
  readonly spec: SandboxSpec;
  /** Its files are as another sandbox's workload left them, so what is broken in them is not the caller's fault. */
  readonly forked?: boolean;
  /** Called at most once, if the guest dies other than by `destroy`. */
  readonly onGone: (reason: string) => void;
  /** Says what a creation is waiting for, if that is the backend's set-up on first use. */
  readonly onProgress?: (message: string) => void;
  /** A creation that waits long asks this, and gives up once the sandbox has been stopped. */
  readonly isWanted?: () => boolean;
  /** Told now and then, when `Backend.refusals` has grown. */
  readonly onRefused?: (totals: readonly Refusal[]) => void;
  /** Only for a VM with a network: the network namespace that holds its tap device, as a path. */
  readonly gate?: string;
}

/** Sandboxes outlive the process that holds this object. Calls for one id never overlap, apart from the measures. */
export interface Backend {
  readonly kind: BackendKind;

  /** Throws `not-found` or `unsupported`. */
  resolve(image: string, layers: readonly string[]): Promise<ResolvedImage>;
  /**
   * Starts a sandbox. There must be nothing under its id. After a failure, the caller calls `destroy`.
   * Throws `invalid` if the image's user or working folder is of no use, unless the sandbox is `forked`.
   */
  create(placement: Placement): Promise<Guest>;
  /**
   * Connects to a sandbox that an earlier daemon started, and has it forget every step but `openSteps`.
   * Null if it is gone or is another incarnation. Rejects if that cannot be told yet; the caller tries again.
   */
  adopt(placement: Placement, openSteps: readonly number[]): Promise<Guest | null>;
  /**
   * Asked when a guest is gone, before `destroy`, perhaps by a later daemon, and while other calls are under way. Says
   * what the workload did to end it, as in "its kernel panicked". Null means that it is the platform's loss. Absent
   * where no workload can end its guest.
   */
  crashOf?(id: string): Promise<string | null>;
  /** Kills the sandbox and removes all that is left of it, in whatever state. No harm if there is nothing. */
  destroy(id: string): Promise<void>;

  /**
   * Stops the guest's clocks, then every process of the workload. No harm if it is frozen. It stays so through a
   * restart of the daemon, and can be adopted, given secrets, read from and destroyed like that.
   */
  freeze(id: string): Promise<void>;
  /** The reverse. With `prefetch`, what was paged out is read back first, in bulk. No harm if it is not frozen. */
  thaw(id: string, prefetch: boolean): Promise<void>;
  /**
   * Gives back what it can, in bounded time, and says how many MiB. It freezes nothing, and steps may begin meanwhile.
   * Without swap, 'memory' gives back no more than 'cache'.
   */
  reclaim(id: string, what: Reclaimable): Promise<number>;
  /**
   * Packs the writable layer as it is at one instant, adds it to the store, and gives the sandbox's image with that
   * layer on top. The workload and the guest's clocks stand still for that instant. It is never called while the
   * sandbox is frozen; if the daemon dies during the call, the next one calls `thaw`. A retryable error is tried again,
   * and any other but `lost` is the step's end. It gives up soon after `signal` aborts.
   * With `carry: 'memory'`, a sandbox that is created from the image goes on with this one's processes.
   */
  snapshot(
    id: string,
    image: ResolvedImage,
    signal?: AbortSignal,
    carry?: 'files' | 'memory',
  ): Promise<ResolvedImage>;
  /**
   * Replaces the rules whole, and cuts the connections that the new ones do not allow. A container that has no network
   * gets one. No harm if these are its rules. After any error but `lost`, the rules are as they were.
   */
  setNetwork?(id: string, rules: NetworkRules): Promise<void>;
  /** All that it was ever refused, up to now. It may overlap other calls. Throws `lost` if its network has failed. */
  refusals?(id: string): Promise<readonly Refusal[]>;
  /** In the order of `ids`. Null for one that is not there. Thousands at once must not stall other work. */
  measure(ids: readonly string[]): Promise<(Use | null)[]>;
  /** As `measure`. Cheap for a sandbox with `diskMb`; for any other it may have to visit every file. */
  measureDisk(ids: readonly string[]): Promise<(DiskUse | null)[]>;
  /** The ids of everything that `destroy` would have work for. */
  list(): Promise<string[]>;
}

/** What one sandbox holds of the node's disk. Files that are deleted but still open count. */
export interface DiskUse {
  readonly sizeMb: number;
  readonly inodes: number;
  /** Time since its files last changed. */
  readonly quietMs: number;
  /** Only with `diskMb`: the node has failed to store something that the sandbox takes for written. */
  readonly damaged: boolean;
}

/** The file system that holds the writable layers. */
export interface DiskMeasure {
  readonly totalMb: number;
  readonly freeMb: number;
  /** 0 if it has no fixed number of them. */
  readonly inodesTotal: number;
  readonly inodesFree: number;
  /** From 0 in each daemon. Grows with each look that finds no space or no inode left. */
  readonly exhaustions: number;
}

export interface HostMeasure {
  readonly cpus: number;
  /** Runnable threads per core. */
  readonly load: number;
  readonly memoryTotalMb: number;
  /** What could be used without swapping. File cache counts as available. */
  readonly memoryAvailableMb: number;
  readonly swapTotalMb: number;
  readonly swapFreeMb: number;
}

export interface Host {
  /** Cheap, and never throws. */
  measure(): HostMeasure;
  /** Cheap, fresh, and never throws. If it finds the disk full, it frees some of a reserve, for the journal. */
  disk(): DiskMeasure;
}
