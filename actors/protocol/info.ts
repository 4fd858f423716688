import type { ErrorData } from './errors.js';
import type { EndReason } from './events.js';
import type { Labels } from './fields.js';
import type { BackendKind } from './options.js';

export const SANDBOX_STATUSES = [
  'creating',
  'running',
  'stopped',
  'restarted',
  'expired',
  'evicted',
  'lost',
  'failed',
] as const satisfies readonly ('creating' | 'running' | EndReason)[];
export type SandboxStatus = (typeof SANDBOX_STATUSES)[number];

/** A sandbox as lists and handles show it. */
export interface SandboxInfo {
  readonly name: string;
  readonly id: string;
  readonly attempt: number;
  readonly status: SandboxStatus;
  /** Where it runs, or ran. */
  readonly node: string;
  readonly backend: BackendKind;
  readonly image: string;
  readonly cpus: number;
  readonly memoryMb: number;
  readonly labels: Labels;
  readonly annotations: Readonly<Record<string, unknown>>;
  readonly stepCount: number;
  readonly createdAtMs: number;
  readonly endedAtMs: number | null;
  /** Why it ended. */
  readonly error: ErrorData | null;
}

export function isLive(status: SandboxStatus): boolean {
  return status === 'creating' || status === 'running';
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
  readonly memoryTotalMb: number;
  readonly memoryAvailableMb: number;
  /** New sandboxes are refused while less than this is available. */
  readonly memoryHeadroomMb: number;
  readonly cpus: number;
  /** Runnable threads per core. */
  readonly load: number;
}

export interface NodeInfo extends NodeReport {
  /** Time since the answering node last heard from it. */
  readonly silentMs: number;
}
