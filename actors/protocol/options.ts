import { z } from 'zod';
import * as field from './fields.js';
import { LIMITS } from './limits.js';
import { networkRules, type NetworkRules } from './network.js';

export const BACKEND_KINDS = ['container', 'microvm', 'vm'] as const;
export type BackendKind = (typeof BACKEND_KINDS)[number];

/** What runs a VM's code. Software emulation is many times slower. */
export type Accelerator = 'kvm' | 'emulation';

/** 'best-effort' work gets only the CPU time that the other class leaves, and is evicted first. */
export const PRIORITIES = ['latency-sensitive', 'best-effort'] as const;
export type Priority = (typeof PRIORITIES)[number];

export const deadlineAction = z.enum(['stop', 'pause']);
export type DeadlineAction = z.infer<typeof deadlineAction>;

/** The creation options that are recorded as given, and compared when a sandbox is resumed. */
export const sandboxOptions = z.strictObject({
  backend: z.enum(BACKEND_KINDS).nullish(),
  image: field.name.nullish(),
  layers: z.array(field.name).max(LIMITS.layers).nullish(),
  cpus: z.number().min(0.01).max(1024).nullish(),
  memoryMb: z.int().min(16).max(16_777_216).nullish(),
  diskMb: z.int().min(8).max(8_388_608).nullish(),
  processesMax: z.int().min(8).max(1_000_000).nullish(),
  env: field.env.nullish(),
  shellInit: field.systemText(LIMITS.shellInitBytes).nullish(),
  idleTimeoutMs: field.durationMs.nullish(),
  lifetimeMs: field.durationMs.nullish(),
  deadlineMs: field.durationMs.nullish(),
  onDeadline: deadlineAction.nullish(),
  priority: z.enum(PRIORITIES).nullish(),
  pauseAfterMs: field.durationMs.nullish(),
  pausedTimeoutMs: field.durationMs.nullish(),
  network: networkRules.nullish(),
});
export type SandboxOptions = z.infer<typeof sandboxOptions>;

export const origin = z.strictObject({
  name: field.name,
  id: field.id,
  attempt: field.count.min(1),
  step: field.count,
});

export const ifExists = z.enum(['resume', 'fail', 'restart']);
export type IfExists = z.infer<typeof ifExists>;

/** An image after look-up. It names content, so moving the image's name changes no sandbox. */
export interface ResolvedImage {
  /** Digests, bottom to top. */
  readonly layers: readonly string[];
  readonly env: Readonly<Record<string, string>>;
  readonly user: string;
  readonly workdir: string;
}

/** What a backend builds: the options after defaults and image look-up. */
export interface SandboxSpec {
  readonly backend: BackendKind;
  readonly image: ResolvedImage;
  readonly cpus: number;
  readonly memoryMb: number;
  /** Absent or null: only the node's disk bounds it. */
  readonly diskMb?: number | null;
  readonly processesMax: number;
  /** Laid over the image's. */
  readonly env: Readonly<Record<string, string>>;
  readonly shellInit: string;
  readonly idleTimeoutMs: number;
  readonly lifetimeMs: number;
  readonly priority: Priority;
  /** Null: it is never paused for being idle. */
  readonly pauseAfterMs: number | null;
  readonly pausedTimeoutMs: number;
  /** Absent or null: it has no link to the outside. In a sandbox's state, these are the latest rules. */
  readonly network?: NetworkRules | null;
}
