// What journals hold. These shapes are stored: they may gain fields and events, and lose none.
import type { Action } from './actions.js';
import type { ErrorData } from './errors.js';
import type { Labels, Payload } from './fields.js';
import type { Refusal } from './network.js';
import type { Accelerator, DeadlineAction, ResolvedImage, SandboxOptions, SandboxSpec } from './options.js';
import type { StepEnd } from './results.js';

export const JOURNAL_FORMAT = 1;

/** One message of a journal: all the events of one decision. */
export interface Entry<E> {
  readonly format: number;
  /** 0 where an attempt begins, then one more in each entry. */
  readonly counter: number;
  /** Random. It tells a writer in doubt whether the stored message is its own. */
  readonly writeId: string;
  readonly atMs: number;
  /** The node that runs the sandbox after this entry, or null. The last entry alone routes a request. */
  readonly owner: string | null;
  readonly events: readonly E[];
}

export type EndReason = 'stopped' | 'restarted' | 'expired' | 'evicted' | 'lost' | 'failed';

/** The fork that made a sandbox. */
export interface Parentage {
  readonly name: string;
  readonly id: string;
  /** The number of the parent's `fork` step. */
  readonly step: number;
  /** Which of that step's children this is, from 0. */
  readonly index: number;
  /** Where the parent's journal has the step's acceptance. What follows it tells whether the fork became whole. */
  readonly sequence: number;
}

/** The history that a branch begins with. */
export interface Origin {
  readonly name: string;
  readonly id: string;
  readonly attempt: number;
  /** Its steps up to this number are run again. */
  readonly step: number;
}

export interface Created {
  readonly type: 'created';
  readonly name: string;
  readonly id: string;
  /** From 1. */
  readonly attempt: number;
  readonly node: string;
  readonly token: string;
  readonly caller: string;
  readonly options: SandboxOptions;
  readonly spec: SandboxSpec;
  readonly labels: Labels;
  readonly secretNames: readonly string[];
  readonly parent?: Parentage | null;
  readonly origin?: Origin | null;
}

/** Another worker took over. The token before this one is refused from now on. */
export interface Opened {
  readonly type: 'opened';
  readonly token: string;
  readonly caller: string;
  /** Laid over the earlier labels. */
  readonly labels: Labels;
  readonly secretNames: readonly string[];
}

export interface StepAccepted {
  readonly type: 'step-accepted';
  /** Counts all steps of the attempt, from 1. The guest knows a step by this. */
  readonly number: number;
  /** The caller's id for the step: a key, or else a position, which counts unkeyed steps from 1. */
  readonly position: number | null;
  readonly key: string | null;
  readonly caller: string;
  readonly action: Action;
}

export interface StepFinished extends StepEnd {
  readonly type: 'step-finished';
  readonly number: number;
}

/** The files of an open `snapshot` or `fork` step are in the layer store. */
export interface Captured {
  readonly type: 'captured';
  readonly number: number;
  readonly image: ResolvedImage;
}

/** What the sandbox has tried to reach in vain, since the last such event. */
export interface Refused {
  readonly type: 'refused';
  readonly attempts: readonly Refusal[];
}

/** Steps still open at this point end with it: `error` says how, or `outcome-unknown` if the sandbox is lost. */
export interface Ended {
  readonly type: 'ended';
  readonly reason: EndReason;
  /** What any new step is refused with. */
  readonly error: ErrorData;
}

/** 'cache': its file cache is dropped. 'memory': the rest is paged out too. */
export type Reclaimable = 'cache' | 'memory';

/** What the platform does to a running sandbox. Each says why, in words. */
export type RestEvent =
  /** Frozen, paged out, and its clocks stopped. `requestId` makes a late copy of the request harmless. */
  | { readonly type: 'paused'; readonly reason: string; readonly requestId: string | null }
  | { readonly type: 'woken'; readonly reason: string }
  /** It stays runnable. */
  | { readonly type: 'reclaimed'; readonly what: Reclaimable; readonly reason: string }
  /** Steps from number `from` on are accepted but not begun, so their time-outs do not run. */
  | { readonly type: 'held'; readonly from: number; readonly reason: string }
  | { readonly type: 'hold-lifted'; readonly reason: string };

/** Null takes the deadline away. `requestId` makes a late copy of the request harmless. */
export interface DeadlineSet {
  readonly type: 'deadline-set';
  readonly inMs: number | null;
  readonly action: DeadlineAction;
  readonly caller: string;
  readonly requestId: string;
}

export type SandboxEvent =
  | RestEvent
  | Created
  | Opened
  | DeadlineSet
  | { readonly type: 'ready'; readonly incarnation: number; readonly accelerator?: Accelerator }
  | StepAccepted
  | Captured
  | Refused
  | StepFinished
  /** The first time that a caller asks for this port, whether or not anything listens. No bytes are recorded. */
  | { readonly type: 'port-opened'; readonly port: number; readonly caller: string }
  | { readonly type: 'annotated'; readonly values: Readonly<Record<string, unknown>> }
  | Ended;

/** Entries of a sandbox's journal that belong to no attempt. Each stands alone, with counter 0. */
export type MarkerEvent =
  /** Moves the journal's head, so that a creation that was in doubt can no longer land. */
  | { readonly type: 'voided'; readonly id: string }
  /** Everything before this is being purged, and the name is free. */
  | { readonly type: 'deleted' };

export type JournalEvent = SandboxEvent | MarkerEvent;

/** Entries of the journals of calls. Each stands alone, with counter 0 and no owner. */
export type CallEvent =
  /** The blobs under `id` are about to be written. */
  | { readonly type: 'call-storing'; readonly id: string }
  /** The last entry under a key. `record` is an encoded CallRecord, whose blob is under `id`. */
  | { readonly type: 'called'; readonly id: string; readonly record: Payload }
  /** In the links of a sandbox's name: the call under `key` grades the attempt `id`. */
  | { readonly type: 'call-linked'; readonly id: string; readonly key: string };
