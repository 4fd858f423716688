// What a run on real processes is judged by. None of it is a node's opinion of itself. All times are one machine's.
import { sha256 } from '../../actors/protocol/codec.js';
import type { Blame } from '../../actors/protocol/errors.js';
import type { EndReason } from '../../actors/protocol/events.js';
import type { CommandEnd } from '../../actors/protocol/results.js';

/** A step's key, or its position as text. */
export type StepId = string;

export interface Refusal {
  readonly code: string;
  readonly blame: Blame | null;
  readonly message: string;
}

/** What a worker was told. It writes each of these down before it goes on. */
export type Told = { readonly worker: string; readonly rollout: string } & (
  | { readonly type: 'begun' }
  | { readonly type: 'answer'; readonly sandbox: string; readonly step: StepId; readonly answer: string }
  | {
      readonly type: 'error';
      readonly sandbox: string | null;
      readonly step: StepId | null;
      readonly error: Refusal;
    }
  /** It waits before its last steps, so that the faults of this round find a live sandbox. */
  | { readonly type: 'held'; readonly round: string; readonly node: string }
  | { readonly type: 'settled' }
);

export interface RecordedStep {
  readonly id: StepId;
  /** It is a command, which adds a line to its sandbox's counter each time that it runs. */
  readonly counted: boolean;
  readonly caller: string;
  /** The worker that had opened the sandbox last, when the step was accepted. */
  readonly holder: string;
  /** Both are null for a step that was open when its sandbox ended. */
  answer: string | null;
  error: Refusal | null;
}

/** One attempt, as its journal has it at the end. */
export interface Trajectory {
  readonly sandbox: string;
  readonly rollout: string;
  readonly node: string;
  readonly createdAtMs: number;
  /** The workers that opened it, in order. */
  readonly holders: string[];
  readonly steps: RecordedStep[];
  end: { readonly reason: EndReason; readonly atMs: number; readonly error: Refusal } | null;
}

/** One entry of a node's own journal. Compaction may remove some before they are seen. */
export interface NodeEntry {
  readonly node: string;
  readonly counter: number;
  readonly atMs: number;
  /** The node wrote it itself. */
  readonly own: boolean;
  readonly events: readonly string[];
}

/** The fault was wholly in force from `fromMs` to `toMs`, and not at all before `begunAtMs`. */
export interface Inflicted {
  readonly kind: string;
  readonly victim: string;
  readonly begunAtMs: number;
  readonly fromMs: number;
  readonly toMs: number;
}

export interface Evidence {
  readonly graceMs: number;
  readonly faults: readonly Inflicted[];
  readonly told: readonly Told[];
  /** By sandbox id: the lines that its commands wrote, each a step's id and a random number. */
  readonly counters: Readonly<Record<string, readonly string[]>>;
  /** Null if the journals could not be read, which `stalls` then explains. */
  readonly trajectories: readonly Trajectory[] | null;
  /** Where a journal broke its own rules: a gap, a repeat, a missing blob. */
  readonly journalFlaws: readonly string[];
  readonly nodeEntries: readonly NodeEntry[];
  /** Processes that ended though no fault struck them. */
  readonly crashes: readonly string[];
  /** What the run waited for in vain. */
  readonly stalls: readonly string[];
  readonly leaks: readonly string[];
}

/** How the answer of a command that went well begins. Its counter line follows. */
export const SUCCESS = 'exited 0';

/** One form for what a worker got and what the journal holds, so that the two compare as text. */
export function commandAnswer(
  { outcome, exitCode }: Pick<CommandEnd<unknown>, 'outcome' | 'exitCode'>,
  stdout: Uint8Array,
): string {
  const [line] = Buffer.from(stdout.subarray(0, 100)).toString().split('\n');
  return `${outcome} ${exitCode} [${line}] ${sha256(stdout).slice(0, 16)}`;
}

/** The answer of a step that gives nothing back. */
export const DONE = 'done';
