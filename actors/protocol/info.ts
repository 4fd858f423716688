import type { ErrorData } from './errors.js';
import type { EndReason, Origin, Parentage, Reclaimable } from './events.js';
import type { Labels } from './fields.js';
import type { NetworkRules } from './network.js';
import type { Accelerator, BackendKind, DeadlineAction, Priority } from './options.js';

export const SANDBOX_STATUSES = [
  'creating',
  'running',
  'paused',
  'stopped',
  'restarted',
  'expired',
  'evicted',
  'lost',
  'failed',
] as const satisfies readonly ('creating' | 'running' | 'paused' | EndReason)[];
export type SandboxStatus = (typeof SANDBOX_STATUSES)[number];

/** Its clock starts afresh when the sandbox becomes ready, wakes, or is no longer held back. */
export interface Deadline {
  /** An outage of ours puts it off by as long. */
  readonly atMs: number;
  readonly inMs: number;
  readonly action: DeadlineAction;
}

/** A sandbox as lists and handles show it. */
export interface SandboxInfo {
  readonly name: string;
  readonly id: string;
  readonly attempt: number;
  readonly status: SandboxStatus;
  /** Where it runs, or ran. */
  readonly node: string;
  readonly backend: BackendKind;
  /** Set for a VM, once it has started. */
  readonly accelerator?: Accelerator | null;
  readonly image: string;
  readonly cpus: number;
  readonly memoryMb: number;
  readonly labels: Labels;
  readonly annotations: Readonly<Record<string, unknown>>;
  /** Set for the child of a fork. */
  readonly parent?: Parentage | null;
  /** Set for a branch. */
  readonly origin?: Origin | null;
  readonly deadline?: Deadline | null;
  readonly stepCount: number;
  readonly createdAtMs: number;
  readonly endedAtMs: number | null;
  /** Why it ended. */
  readonly error: ErrorData | null;
}

export interface SandboxDetails extends SandboxInfo {
  /** The latest rules. Null if it has no link to the outside. */
  readonly network: NetworkRules | null;
}

export function isLive(status: SandboxStatus): boolean {
  return status === 'creating' || status === 'running' || status === 'paused';
}

export interface CallLoad {
  readonly running: number;
  readonly runningMax: number;
  readonly waiting: number;
  /** Warm containers, busy or idle. */
  readonly cells: number;
}

/** A node's heartbeat. */
export interface NodeReport {
  readonly node: string;
  /** Changes whenever its daemon starts. */
  readonly boot: string;
  /** 'recovering' and 'draining' nodes serve their sandboxes but take no new ones. */
  readonly state: 'recovering' | 'serving' | 'draining';
  readonly backends: readonly BackendKind[];
  readonly sandboxes: number;
  readonly sandboxesMax: number;
  /** Sandboxes that are admitted and not yet ready. */
  readonly starting: number;
  readonly startingMax: number;
  /** Absent or null if it takes no calls. */
  readonly calls?: CallLoad | null;
  readonly memoryTotalMb: number;
  readonly memoryAvailableMb: number;
  /** New sandboxes and steps are held back while less than this is available. */
  readonly memoryHeadroomMb: number;
  readonly swapTotalMb: number;
  readonly swapFreeMb: number;
  /** Of the disk that holds the writable layers. Absent from the heartbeat of an older node. */
  readonly diskTotalMb?: number;
  /** The same share of `diskTotalMb` as is free of its inodes, if that is less. */
  readonly diskFreeMb?: number;
  /** No sandbox is admitted while less than this is free. */
  readonly diskHeadroomMb?: number;
  /** Sandboxes that are too new to have grown. Admission sets `growthMb` aside for each. */
  readonly growing: number;
  readonly growthMb: number;
  /** The sums of what its sandboxes and running calls ask for, and the sums at which it stops admitting, if it has such. */
  readonly memoryAskedMb: number;
  readonly memoryAskedMaxMb: number | null;
  readonly cpusAsked: number;
  readonly cpusAskedMax: number | null;
  readonly cpus: number;
  /** Runnable threads per core. */
  readonly load: number;
}

export interface NodeInfo extends NodeReport {
  /** Time since the answering node last heard from it. */
  readonly silentMs: number;
}

/** What one sandbox is measured to use. */
export interface Use {
  /** Resident, and not given back without swap. */
  readonly memoryMb: number;
  readonly cacheMb: number;
  readonly swapMb: number;
  /** Since it was created. */
  readonly cpuMs: number;
}

export interface Measurement extends Use {
  /** By its node's clock. */
  readonly atMs: number;
  /** What it has written. Null unless that was asked for. */
  readonly diskMb: number | null;
  /** Its own limit, or else the size of its node's disk. */
  readonly diskTotalMb: number | null;
}

export interface SandboxUsage {
  readonly name: string;
  readonly id: string;
  readonly activity: 'creating' | 'busy' | 'held' | 'idle' | 'paused';
  readonly priority: Priority;
  readonly asked: { readonly cpus: number; readonly memoryMb: number };
  readonly used: Use;
  /** What was taken from it since its last step. */
  readonly reclaimed: Reclaimable | null;
}

/** Counts since the node's daemon started. */
export interface Tally {
  /** By type of event. */
  readonly events: Readonly<Record<string, number>>;
  /** By a command's outcome, an error's code, or 'done'. */
  readonly steps: Readonly<Record<string, number>>;
  readonly endings: Readonly<Record<string, number>>;
  /** Calls, by a run's outcome, an error's code, 'not-compiled' or 'replayed'. */
  readonly calls?: Readonly<Record<string, number>>;
  readonly reclaimedMb: Readonly<Record<Reclaimable, number>>;
}

export interface NodeUsage {
  readonly report: NodeReport;
  readonly tally: Tally;
  /** Over all the node's sandboxes, and the warm containers of its calls. */
  readonly used: Use;
  readonly activities: Readonly<Record<SandboxUsage['activity'], number>>;
  /** The project's sandboxes that use the most memory, resident or paged out. */
  readonly sandboxes: readonly SandboxUsage[];
}
