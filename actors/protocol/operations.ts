// The wire protocol: each operation's request, as a schema, and its reply.
import { z } from 'zod';
import { action, terminalSize } from './actions.js';
import { CALL_REQUESTS, type CallReplies } from './calls.js';
import { CREDENTIAL_REQUESTS, type CredentialReplies } from './credentials.js';
import type { ErrorData } from './errors.js';
import type { Entry, SandboxEvent, StepAccepted } from './events.js';
import * as field from './fields.js';
import {
  imageContent,
  imageName,
  imageSettings,
  registryCredentials,
  type CollectionReport,
  type ImageChanges,
  type ImageInfo,
} from './images.js';
import {
  SANDBOX_STATUSES,
  type Measurement,
  type NodeInfo,
  type NodeUsage,
  type SandboxInfo,
} from './info.js';
import { LIMITS } from './limits.js';
import type { NetworkRules } from './network.js';
import { deadlineAction, ifExists, origin, sandboxOptions } from './options.js';
import { PORT_REQUESTS, type PortReplies } from './ports.js';
import { PROJECT_REQUESTS, type ProjectReplies } from './projects.js';
import type { OutputPieces, StepEnd } from './results.js';
import {
  jobQuery,
  rolloutQuery,
  stepQuery,
  type IndexReply,
  type JobSummary,
  type RolloutSummary,
  type StepMatch,
} from './rollouts.js';

const { name, id, count } = field;
const waitMs = field.waitMs.nullish();
/** Free text that says who is asking, such as a host name and a process id. */
const caller = field.text.max(256).nullish();
/** One attempt of one sandbox. */
const attempt = { name, id };
/** Work that outlasts a request. `requestId` is random, and the same in every copy. */
const job = { requestId: id, waitMs };
/** From an earlier reply of that node: its index need be no newer than it was asked to be then. */
const asOf = { asOfMs: z.number().nullish() };
const blobName = z.string().regex(/^[0-9a-z-]{1,64}$/);
const chunkIndex = count.max(LIMITS.fileBytes / LIMITS.chunkBytes);
const someLabels = field.labels.refine(
  (labels) => Object.keys(labels).length > 0,
  'must name at least one label',
);

export const FAULT_KINDS = ['lost', 'evicted', 'expired', 'superseded'] as const;

export const REQUESTS = {
  open: z.strictObject({
    name,
    /** Opens this attempt as it is, as for the child of a fork: nothing is created, and no options are compared. */
    id: id.nullish(),
    token: id,
    caller,
    ifExists: ifExists.nullish(),
    options: sandboxOptions.nullish(),
    labels: field.labels.nullish(),
    secrets: field.secrets.nullish(),
    /** Makes it a branch. On resuming, this is compared in place of the options. */
    origin: origin.nullish(),
    /**
     * Makes taking over a name conditional, so that a request which was delayed cannot fence a later worker. Send ''
     * at first, and then the `seen` of a 'pending' reply.
     */
    seen: z.string().max(128).nullish(),
    waitMs,
  }),
  /** With `id`, that attempt or a refusal. */
  find: z.strictObject({ name, id: id.nullish() }),
  step: z
    .strictObject({
      ...attempt,
      /** Absent for a caller that has attached. It must then give a key. */
      token: id.nullish(),
      caller,
      position: count.min(1).nullish(),
      key: field.key.nullish(),
      /** For copies of a handle, which share a token: refused if this worker took the id as another `caller`. */
      exclusive: z.boolean().nullish(),
      action,
      /** For `remember`: the value to record. Without it the request only looks the step up. */
      value: field.payload.nullish(),
      waitMs,
    })
    .refine((step) => (step.position == null) !== (step.key == null), 'needs either a position or a key')
    .refine((step) => step.key != null || step.token != null, 'needs a token to take a position')
    .refine(
      (step) => step.value == null || step.action.kind === 'remember',
      'has a value but is no remember',
    ),
  /** Waits for a step that was accepted. Like `output`, it is no step itself. With `wake`, an open one wakes. */
  wait: z.strictObject({ ...attempt, step: count, waitMs, wake: z.boolean().nullish(), token: id.nullish() }),
  output: z.strictObject({ ...attempt, step: count, stdoutOffset: count, stderrOffset: count, waitMs }),
  /** The background processes and terminals that have not ended: those after step `after`, or only `step`. */
  processes: z.strictObject({ ...attempt, after: count.nullish(), step: count.nullish() }),
  /** Keys for a terminal, or its new size. Bytes before the terminal's own count of input are repeats. */
  terminal: z.strictObject({
    ...attempt,
    token: id.nullish(),
    step: count,
    offset: count.nullish(),
    data: field.bytes.refine((data) => data.length <= LIMITS.inlineBytes, 'is too long').nullish(),
    size: z.strictObject(terminalSize).nullish(),
  }),
  /** Send the chunks in order, from 0. Sending one again does no harm. */
  'blob-put': z.strictObject({
    ...attempt,
    blob: z.string().regex(/^[0-9a-f]{64}$/),
    index: chunkIndex,
    data: field.bytes.refine((data) => data.length <= LIMITS.chunkBytes, 'is too long'),
  }),
  'blob-get': z.strictObject({ ...attempt, blob: blobName, index: chunkIndex }),
  /** With a token, a superseded worker cannot stop its successor's sandbox. Without an id, the latest attempt. */
  stop: z.strictObject({ name, id: id.nullish(), token: id.nullish(), caller }),
  /** `requestId` is random, and the same in every copy of one request. */
  pause: z.strictObject({ name, id: id.nullish(), token: id.nullish(), caller, requestId: id }),
  wake: z.strictObject({ name, id: id.nullish(), token: id.nullish(), caller }),
  /** Without `inMs`, there is none from now on. `requestId` is as for `pause`. */
  deadline: z.strictObject({
    ...attempt,
    token: id.nullish(),
    caller,
    requestId: id,
    inMs: field.durationMs.nullish(),
    action: deadlineAction.nullish(),
    onlyLater: z.boolean().nullish(),
  }),
  measure: z.strictObject({ ...attempt, disk: z.boolean().nullish() }),
  annotate: z.strictObject({ name, values: z.record(field.key, z.unknown()) }),
  /** Without `attempt`, the latest. `after` is the `next` of the page before. */
  history: z.strictObject({ name, attempt: count.min(1).nullish(), after: count.nullish() }),
  /** The latest attempt of each name, in the order of creation. */
  list: z.strictObject({
    labels: field.labels.nullish(),
    statuses: z.array(z.enum(SANDBOX_STATUSES)).max(SANDBOX_STATUSES.length).nullish(),
    newestFirst: z.boolean().nullish(),
    /** Without `after`, begins with those that were created at this time. */
    fromMs: count.nullish(),
    after: z.string().max(256).nullish(),
    limit: count.min(1).max(LIMITS.pageRows).nullish(),
  }),
  rollouts: rolloutQuery.extend(asOf),
  jobs: jobQuery.extend(asOf),
  search: stepQuery.extend(asOf),
  'stop-matching': z.strictObject({ labels: someLabels, caller }),
  'pause-matching': z.strictObject({ labels: someLabels, caller, requestId: id }),
  'wake-matching': z.strictObject({ labels: someLabels, caller }),
  /** Stops the sandbox if need be, then removes all its attempts. With `labels`, only if it has them. */
  delete: z.strictObject({ name, labels: field.labels.nullish() }),
  status: z.strictObject({}),
  /** Sent to one node. `limit` is the most sandboxes to list. */
  usage: z.strictObject({ limit: count.max(LIMITS.pageRows).nullish() }),
  /** Sent to one node. `evict` ends its sandboxes now, blame platform. `drain: false` opens it again. */
  drain: z.strictObject({ drain: z.boolean(), evict: z.boolean().nullish() }),
  fault: z.strictObject({ name, kind: z.enum(FAULT_KINDS) }),

  ...PROJECT_REQUESTS,
  ...CALL_REQUESTS,
  ...CREDENTIAL_REQUESTS,
  ...PORT_REQUESTS,

  'image-find': z.strictObject({ name }),
  /** With `all`, content and cache names too. Send later pages to the `node` of the first. */
  'image-list': z.strictObject({ all: z.boolean().nullish(), after: z.string().max(256).nullish() }),
  'image-remove': z.strictObject({ name }),
  /** The layers of `from` and of `layers`, less those of `above`. Without a name it has only its id. */
  'image-define': z.strictObject({
    name: imageName.nullish(),
    from: name,
    layers: sandboxOptions.shape.layers,
    settings: imageSettings.nullish(),
    above: name.nullish(),
  }),
  /** Gives recorded content its id again, if all its layers are in the store. */
  'image-restore': z.strictObject({ image: imageContent }),
  /** `after` is the `next` of the page before, which had the same `requestId`. */
  'image-changes': z.strictObject({ from: name, to: name, after: count.nullish(), ...job }),
  /** Reads a build's source. Steps need the settings of its `base`. Later pieces have the same `requestId`. */
  'image-recipe': z
    .strictObject({
      dockerfile: z
        .strictObject({
          text: field.systemText(LIMITS.requestBytes),
          file: field.path,
          args: field.env.nullish(),
        })
        .nullish(),
      steps: z.array(z.looseObject({})).nullish(),
      from: name.nullish(),
      base: imageContent.omit({ layers: true }).nullish(),
      offset: count.nullish(),
      ...job,
    })
    .refine(({ dockerfile, steps }) => !dockerfile !== !steps, 'needs either a Dockerfile or steps'),
  'image-import': z.strictObject({
    reference: field.systemText(LIMITS.nameChars).min(1),
    name: imageName.nullish(),
    credentials: registryCredentials.nullish(),
    ...job,
  }),
  /** Sent to one node. */
  'image-prefetch': z.strictObject({ names: z.array(name).min(1).max(LIMITS.prefetchNames), ...job }),
  /** `forget` names other clusters that no longer use the store. */
  'image-gc': z.strictObject({
    dryRun: z.boolean().nullish(),
    forget: z.array(id).max(1024).nullish(),
    ...job,
  }),
};

export type Operation = keyof typeof REQUESTS;
export type Request<O extends Operation> = z.infer<(typeof REQUESTS)[O]>;

export type StepProgress =
  | { readonly status: 'running'; readonly number: number; readonly replayed: boolean }
  | ({ readonly status: 'done'; readonly number: number; readonly replayed: boolean } & StepEnd);

/** While 'pending', send the same request again to `node`. 'failed' is final, whatever its code. */
export type JobProgress<Result> =
  | { readonly status: 'pending'; readonly node: string }
  | { readonly status: 'done'; readonly result: Result }
  | { readonly status: 'failed'; readonly error: ErrorData };

export interface Replies extends CredentialReplies, ProjectReplies, PortReplies, CallReplies {
  /** While 'pending', send the same request again to `node`. `progress` says what that node is setting up. */
  open:
    | {
        readonly status: 'pending';
        readonly node: string;
        readonly seen?: string | null;
        readonly progress?: string;
      }
    | { readonly status: 'open'; readonly sandbox: SandboxInfo; readonly resumed: boolean };
  /** `place` is its image's user and working folder. */
  find: {
    readonly sandbox: SandboxInfo;
    readonly network?: NetworkRules | null;
    readonly place: { readonly user: string; readonly workdir: string };
  };
  /**
   * A reply, even one that holds the step's error, means that the step is accepted; a refusal, that this copy
   * of the request was not. `replayed`: it was accepted before this worker opened the sandbox.
   * 'absent' answers a `remember` without a value that is not recorded.
   */
  step: StepProgress | { readonly status: 'absent' };
  wait: StepProgress;
  /** `ended`: the step has ended and these pieces are its last. */
  output: OutputPieces & { readonly ended: boolean };
  /** As they were accepted, in order. While `next` is not null, send it as `after`. */
  processes: { readonly steps: readonly StepAccepted[]; readonly next: number | null };
  /** `offset` is how much input the terminal has taken. Send the rest again. */
  terminal: { readonly offset: number };
  'blob-put': Record<string, never>;
  'blob-get': { readonly data: Uint8Array };
  stop: { readonly sandbox: SandboxInfo };
  /** Send it again until it is `settled`: frozen and paged out, or else woken or ended meanwhile. */
  pause: { readonly sandbox: SandboxInfo; readonly settled: boolean };
  wake: { readonly sandbox: SandboxInfo; readonly settled: boolean };
  deadline: { readonly sandbox: SandboxInfo };
  measure: Measurement;
  annotate: { readonly sandbox: SandboxInfo };
  /** Tokens are blanked. `next` is null on the last page. */
  history: {
    readonly sandbox: SandboxInfo;
    readonly entries: readonly Pick<Entry<SandboxEvent>, 'atMs' | 'events'>[];
    readonly next: number | null;
    /** Where this page ends. As `after`, at any later time, it gives what is newer. */
    readonly cursor: number;
    /** On the last page: when, in the attempt's life, its node's daemon was down or cut off. */
    readonly outages?: readonly (readonly [fromMs: number, toMs: number])[] | null;
    /** On the last page: `call-list` may have something. */
    readonly hasCalls?: boolean;
  };
  list: { readonly sandboxes: readonly SandboxInfo[]; readonly next: string | null };
  rollouts: IndexReply<RolloutSummary>;
  jobs: IndexReply<JobSummary>;
  search: IndexReply<StepMatch>;
  /** Send it again while `remaining` is above 0. */
  'stop-matching': { readonly stopped: number; readonly remaining: number };
  /** The same. `paused` counts all that are paused now, and `woken` those that this copy of the request woke. */
  'pause-matching': { readonly paused: number; readonly remaining: number };
  'wake-matching': { readonly woken: number; readonly remaining: number };
  usage: NodeUsage;
  delete: { readonly deleted: boolean };
  /** `node` is the one that answers. `storeUsed` is the fullest stream's share of its limit, from 0 to 1. */
  status: { readonly node: string; readonly nodes: readonly NodeInfo[]; readonly storeUsed: number };
  /** `sandboxes` is how many the node still holds. */
  drain: { readonly sandboxes: number };
  fault: { readonly sandbox: SandboxInfo };

  'image-find': { readonly image: ImageInfo | null };
  /** In no useful order. A page may be empty and still have a `next`. */
  'image-list': {
    readonly images: readonly ImageInfo[];
    readonly next: string | null;
    readonly node: string;
  };
  'image-remove': { readonly removed: boolean };
  'image-define': { readonly image: ImageInfo };
  'image-restore': { readonly image: ImageInfo };
  'image-changes': JobProgress<ImageChanges & { readonly next: number | null }>;
  /** A piece of the encoded recipe, which has `sizeBytes` in all. */
  'image-recipe': JobProgress<{ readonly data: Uint8Array; readonly sizeBytes: number }>;
  'image-import': JobProgress<ImageInfo>;
  'image-prefetch': JobProgress<{ readonly readBytes: number }>;
  'image-gc': JobProgress<CollectionReport>;
}

/** Every reply on the wire. */
export type Reply<Value> = { readonly value: Value } | { readonly error: ErrorData };
