// What the archive says about many trajectories at once: their summaries, their jobs, and the steps that a search finds.
import { z } from 'zod';
import type { Action } from './actions.js';
import type { CallRecord } from './calls.js';
import type { Blame } from './errors.js';
import type { SandboxEvent } from './events.js';
import * as field from './fields.js';
import { SANDBOX_STATUSES, type SandboxInfo } from './info.js';
import { LIMITS } from './limits.js';

export const BLAMES = ['caller', 'workload', 'platform'] as const satisfies readonly Blame[];

/** How a step ended: a command's outcome, with 'exited' split by its code; or an error; or 'done' for other kinds. */
export const STEP_OUTCOMES = [
  'ok',
  'failed',
  'signaled',
  'timed-out',
  'out-of-memory',
  'error',
  'done',
] as const;
export type StepOutcome = (typeof STEP_OUTCOMES)[number];

export { commandOutcome } from './results.js';

const page = {
  /** The `next` of the page before. */
  after: z.string().max(256).nullish(),
  limit: field.count.min(1).max(LIMITS.pageRows).nullish(),
};

/** All that is given must match. */
export const rolloutQuery = z.strictObject({
  labels: field.labels.nullish(),
  statuses: z.array(z.enum(SANDBOX_STATUSES)).max(SANDBOX_STATUSES.length).nullish(),
  blame: z.enum(BLAMES).nullish(),
  /** A part of the name. */
  name: field.name.nullish(),
  /** The children of the sandbox with this id. */
  parentId: field.id.nullish(),
  /** Default: 'oldest'. */
  order: z.enum(['oldest', 'newest']).nullish(),
  ...page,
});
export type RolloutQuery = z.infer<typeof rolloutQuery>;

/** All that is given must match. */
export const stepQuery = z.strictObject({
  /** Plain text, never a query language. */
  text: field.text.min(1).max(LIMITS.nameChars).nullish(),
  /** Where to look for it. 'input' is a command, a path or stdin; 'output' is all that came back. Default: both. */
  in: z.enum(['input', 'output']).nullish(),
  labels: field.labels.nullish(),
  outcome: z.enum(STEP_OUTCOMES).nullish(),
  blame: z.enum(BLAMES).nullish(),
  ...page,
});
export type StepQuery = z.infer<typeof stepQuery>;

export const jobQuery = z.strictObject({
  /** The label to group by. Default: 'job'. */
  by: field.key.nullish(),
  labels: field.labels.nullish(),
  ...page,
});
export type JobQuery = z.infer<typeof jobQuery>;

export interface Page<Row> {
  readonly rows: readonly Row[];
  /** Null on the last page. */
  readonly next: string | null;
}

/** How far a search index has got with the journal's entries that it lacks. */
export interface IndexProgress {
  readonly done: number;
  readonly total: number;
}

/** While 'indexing', send the same request again to `node`, with `asOfMs`. A page may be short and have a `next`. */
export type IndexReply<Row> = { readonly node: string; readonly asOfMs: number } & (
  ({ readonly status: 'indexing' } & IndexProgress) | { readonly status: 'done'; readonly page: Page<Row> }
);

/** One attempt. Lists hold the latest of each name. */
export interface RolloutSummary {
  readonly sandbox: SandboxInfo;
  /** The annotation `reward`; or else 1 or 0 for the annotation `status` 'passed' or 'failed', as `rollbox run` sets it. */
  readonly reward: number | null;
  /** Whose fault the gravest error was: the platform's, then the caller's, then the workload's. A stop is no error. */
  readonly blame: Blame | null;
  /** That error's code. */
  readonly errorCode: string | null;
  /** Counts of steps. */
  readonly timedOut: number;
  readonly outOfMemory: number;
  readonly truncated: number;
  /** How often another worker took it over. */
  readonly resumptions: number;
}

export interface JobSummary {
  /** The label's value. Null for the rollouts that lack it. */
  readonly value: string | null;
  readonly rollouts: number;
  readonly live: number;
  /** How many have a reward, which the next three are over. */
  readonly rewarded: number;
  readonly rewardMean: number | null;
  readonly rewardMin: number | null;
  readonly rewardMax: number | null;
  /** Counts of rollouts. */
  readonly blamed: Readonly<Record<Blame, number>>;
  readonly timedOut: number;
  readonly firstAtMs: number;
  readonly lastAtMs: number;
}

export interface StepMatch {
  readonly name: string;
  readonly attempt: number;
  readonly step: number;
  readonly kind: Action['kind'];
  readonly atMs: number;
  /** The beginning of its command, path or key. */
  readonly title: string;
  /** Null while it runs. */
  readonly outcome: StepOutcome | null;
  readonly exitCode: number | null;
  readonly blame: Blame | null;
  /** Of its rollout. */
  readonly reward: number | null;
  /** The text that was found, with what is around it. */
  readonly excerpt: { readonly before: string; readonly match: string; readonly after: string } | null;
}

export type TimedEvent = SandboxEvent & { readonly atMs: number };

/** One attempt's events, with tokens blanked. Large payloads stay references, to be fetched apart. */
export interface Trajectory {
  readonly sandbox: SandboxInfo;
  readonly events: readonly TimedEvent[];
  /** Pass it as `after` to get only what is newer. */
  readonly cursor: number;
  /** When, in the sandbox's life, its node's daemon was down or cut off from the journal. All of them, each time. */
  readonly outages?: readonly (readonly [fromMs: number, toMs: number])[];
  /** Keyed calls may name it as their `parent`. */
  readonly hasCalls?: boolean;
  /** The calls that grade it, if `callsExcept` asked for them and there are any. */
  readonly calls?: readonly CallRecord[];
}

export interface TrajectoryOptions {
  /** From 1. Default: the latest. */
  readonly attempt?: number | null;
  readonly after?: number | null;
  /** Also gives `calls`, but for those with these keys. They have no place among the events, so `after` is not for them. */
  readonly callsExcept?: readonly string[] | null;
}
