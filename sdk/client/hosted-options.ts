// What `client.host` takes, and how it divides between the host sandbox, the sub-project and the loop.
import { z } from 'zod';
import { check, checkPlain } from '../../actors/protocol/check.js';
import { failure } from '../../actors/protocol/errors.js';
import * as field from '../../actors/protocol/fields.js';
import { LIMITS } from '../../actors/protocol/limits.js';
import { REQUESTS } from '../../actors/protocol/operations.js';
import { sandboxOptions } from '../../actors/protocol/options.js';
import { type Quota, quota, reach } from '../../actors/protocol/projects.js';
import { bytesOf } from './arguments.js';
import type { Data, OpenOptions, WaitOptions } from './types.js';

const HOUR_MS = 3_600_000;

/** sdk/python/rollbox/_hosted.py has the same: either SDK may finish what the other began. */
export const HOSTED = {
  filesMax: 256,
  timeoutMs: 24 * HOUR_MS,
  /** The sub-project and its credential outlast the loop's time limit by this, for start-up and excused stalls. */
  graceMs: HOUR_MS,
  /** The loop's step keeps the host busy, so this counts only before and after it. */
  idleTimeoutMs: 600_000,
  outputBytesMax: 16 * 1024 * 1024,
} as const;

type HostSandboxOption = keyof typeof hostSandbox.shape | 'secrets' | 'labels' | 'ifExists';

export interface HostOptions extends WaitOptions, Pick<OpenOptions, HostSandboxOption> {
  /** Of the sandbox in which the loop runs. The same name is the same rollout. */
  readonly name: string;
  /** The loop's Python sources, by relative path. Without them, the call only joins. */
  readonly files?: Readonly<Record<string, Data>> | null;
  /** `module:function`, which is called with a client and `input`. Default: `agent:main`. */
  readonly entry?: string | null;
  /** Any JSON. */
  readonly input?: unknown;
  /** What the loop may reach besides Rollbox, as in `network.allow`: its model server. */
  readonly allow?: readonly string[] | null;
  /** The most network that the loop may give its sandboxes. Default: none. */
  readonly tasksAllow?: readonly string[] | null;
  /** Handed on to the loop's sub-project. Default: it draws on this project's. */
  readonly quota?: Quota | null;
  /** For the whole loop, its waiting included. Default: 24 hours. */
  readonly timeoutMs?: number | null;
}

const hostSandbox = sandboxOptions.pick({
  backend: true,
  image: true,
  layers: true,
  cpus: true,
  memoryMb: true,
  diskMb: true,
  env: true,
});

const relativePath = field.path.refine(
  (path) => path.split('/').every((part) => !['', '.', '..'].includes(part)),
  'must be a relative path without "." or ".."',
);

const { ifExists, labels, secrets } = REQUESTS.open.shape;
const hostOptions = hostSandbox.extend({
  ...{ name: field.name, ifExists, labels, secrets },
  files: z.record(z.string(), z.unknown()).nullish(),
  entry: z
    .string()
    .regex(/^\w+(\.\w+)*:\w+$/, 'must be like "agent:main"')
    .nullish(),
  input: z.unknown().optional(),
  allow: z.array(z.string()).nullish(),
  tasksAllow: reach.nullish(),
  quota: quota.nullish(),
  timeoutMs: field.durationMs.max(LIMITS.durationMs - HOSTED.graceMs).nullish(),
});

export interface HostPlan {
  readonly name: string;
  readonly ifExists: HostOptions['ifExists'];
  readonly labels: HostOptions['labels'];
  readonly secrets: HostOptions['secrets'];
  /** All that is compared when the call is made again. Null if the call only joins. */
  readonly program: Program | null;
}

export interface Program extends Pick<
  HostOptions,
  'entry' | 'input' | 'allow' | 'tasksAllow' | 'quota' | 'timeoutMs'
> {
  readonly files: Readonly<Record<string, Uint8Array>>;
  readonly sandbox: z.infer<typeof hostSandbox>;
}

function refuse(problem: string): never {
  throw failure('invalid', `Invalid options of host: ${problem}.`);
}

function copyOfJson(input: unknown): unknown {
  checkPlain(input, 'input of host');
  const text = JSON.stringify(input ?? null, function (this: Record<string, unknown>, key, value: unknown) {
    const isFinite = typeof value !== 'number' || Number.isFinite(value);
    if (this[key] instanceof Uint8Array || !isFinite)
      refuse('"input" must be JSON, with no bytes, NaN or infinity');
    return value;
  });
  return JSON.parse(text);
}

export function planHost(given: Omit<HostOptions, 'signal'>): HostPlan {
  const { name, ifExists, labels, secrets, ...rest } = check(hostOptions, given, 'options of host');
  const { files, entry, input, allow, tasksAllow, quota, timeoutMs, ...sandbox } = rest;
  const plan = { name, ifExists, labels, secrets };
  if (files == null) {
    const others = [ifExists, labels, secrets, ...Object.values(rest)];
    if (others.some((value) => value != null))
      refuse('give "files" to start a loop, or "name" alone to join one');
    return { ...plan, program: null };
  }
  const count = Object.keys(files).length;
  if (count < 1 || count > HOSTED.filesMax)
    refuse(`"files" must have 1 to ${HOSTED.filesMax} entries. More belong in a layer`);
  if ('ROLLBOX_TOKEN' in { ...sandbox.env, ...secrets })
    refuse('ROLLBOX_TOKEN is set for the loop by Rollbox');
  const copies = Object.entries(files).map(
    ([path, data]) =>
      [
        check(relativePath, path, `path ${JSON.stringify(path)} in files of host`),
        bytesOf(data, `file ${JSON.stringify(path)} of host`),
      ] as const,
  );
  const program = {
    files: Object.fromEntries(copies),
    entry,
    input: copyOfJson(input),
    allow,
    tasksAllow,
    quota,
    timeoutMs,
    sandbox,
  };
  return { ...plan, program };
}
