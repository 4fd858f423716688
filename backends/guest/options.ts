import type { Socket } from 'node:net';
import type { Guest, Placement } from '../../actors/ports/backend.js';
import type { PortAnswer, PortCall } from '../../actors/ports/connections.js';
import type { CommandEnd } from '../../actors/protocol/results.js';

/** What the guest measured over one step. */
export interface StepFacts {
  /** On the guest's clock: CLOCK_MONOTONIC, less the time for which it was stopped. */
  readonly startedAtMs: number;
  readonly endedAtMs: number;
  /** The `oom_kill` count of `--oom-fd`. The kernel counts kills for the host's shortage there too. */
  readonly oomKillsBefore: number;
  readonly oomKillsAfter: number;
  /** What the whole sandbox used meanwhile, from `--cpu-fd`. */
  readonly sandboxCpuMs: number;
  /** Time that was not charged to the limit, because the node kept the sandbox from a core or its memory. */
  readonly starvedMs: number;
  /** The command was killed with some of its limit unspent, because the allowance for that ran out. */
  readonly stalled: boolean;
}

/**
 * Awaited before a command's result is returned. It throws a platform error, such as `host-memory`, to have that
 * recorded instead. If it returns although `facts.stalled` is set, the client throws `stalled`.
 */
export type Review = (end: CommandEnd<Uint8Array>, facts: StepFacts) => void | Promise<void>;

/** Follows commands and file calls. What `end` or `check` throws is recorded in place of the step's own end. */
export interface Witness {
  begin(): void;
  end(): Promise<void>;
  /** Also asked after the last chunk of a read. */
  check(): Promise<void>;
}

/** What a guest that was copied in mid-run has of its forebears' steps, by its own numbers. */
export interface Inheritance {
  /** The sandbox's step N is the guest's `lastStep` + N, so no forebear's step can be asked for. */
  readonly lastStep: number;
  /** Commands and terminals. Those that have begun run on, unseen. The guest ends every other step that was open. */
  readonly processes: number[];
}

export interface GuestOptions {
  /**
   * Gives a connected socket, and is called again whenever that breaks. A rejection whose `code` is ECONNREFUSED
   * or ENOENT means that the guest is gone; after any other, the client tries again.
   */
  readonly connect: () => Promise<Socket>;
  /** The client calls `onGone` itself, when the guest is gone or talks nonsense. */
  readonly placement: Placement;
  /** The steps that an adopted guest must keep. Null: the guest was just started. */
  readonly openSteps: readonly number[] | null;
  readonly inheritance?: Inheritance;
  readonly review?: Review;
  /** Awaited before a port's answer is returned. Like `review`, it throws to have a platform error told instead. */
  readonly reviewPort?: (call: PortCall, answer: PortAnswer) => Promise<void>;
  readonly witness?: Witness;
}

export interface ConnectedGuest extends Guest {
  /** While its clock is stopped, no step's time passes. No harm if it is so already. */
  setClock(state: 'stopped' | 'running'): Promise<void>;
  /** The node is taking this much memory or cache, so waiting to read it back is not to be charged. Never throws. */
  noteTaken(mb: number): void;
  /** What a copy of the guest would have, were it made now. */
  inheritance(): Inheritance;
  /** Call this before killing the guest. Open and later calls reject with `lost`; `onGone` is not called. */
  close(): void;
  /** Lets go of a guest that lives on. Open and later calls never settle, so no end is recorded for them. */
  detach(): void;
}
