// FnCall on the wire and in the journal: one program, run on one input or on many.
import { z } from 'zod';
import { check } from './check.js';
import { failure, type ErrorData } from './errors.js';
import * as field from './fields.js';
import { LANGUAGES, languageDefinition, languageNamed, type Language } from './languages.js';
import { LIMITS } from './limits.js';
import { sandboxOptions } from './options.js';
import type { CommandEnd } from './results.js';

const MiB = 1024 * 1024;

export const CALL_LIMITS = {
  /** One call, encoded: its code, files and all its inputs. */
  requestBytes: 64 * MiB,
  /** The output and the returned files of all its runs. Past it, further ones are truncated. */
  resultBytes: 128 * MiB,
  inputs: 10_000,
  files: 4096,
  argumentBytes: 120 * 1024,
  timeoutMs: 3_600_000,
} as const;

export const CALL_DEFAULTS = { timeoutMs: 60_000, compileTimeoutMs: 60_000, processesMax: 256 } as const;

const timeoutMs = z.number().positive().max(CALL_LIMITS.timeoutMs).nullish();
const data = z.union([field.text, field.bytes], 'must be text or bytes');
const args = z
  .array(field.systemText(CALL_LIMITS.argumentBytes))
  .refine(
    (words) => words.reduce((sum, word) => sum + Buffer.byteLength(word) + 9, 0) <= CALL_LIMITS.argumentBytes,
    `must be at most ${CALL_LIMITS.argumentBytes} bytes in all`,
  );

export const callInput = z.strictObject({
  stdin: data.nullish(),
  args: args.nullish(),
  /** Compared with stdout, apart from white space at the ends of lines and of the whole. */
  expected: data.nullish(),
});
export type CallInput = z.infer<typeof callInput>;

/** What a keyed call is compared by. */
export const callProgram = z.strictObject({
  language: z.union(
    [field.text.max(64), z.record(z.string(), z.unknown())],
    'must be a name or a definition',
  ),
  code: data,
  files: z
    .record(field.path, data)
    .refine(
      (files) => Object.keys(files).length <= CALL_LIMITS.files,
      `must be at most ${CALL_LIMITS.files} files`,
    )
    .nullish(),
  returnFiles: z.array(field.path).max(CALL_LIMITS.files).nullish(),
  inputs: z.array(callInput).min(1).max(CALL_LIMITS.inputs),
  stopOnFailure: z.boolean().nullish(),
  image: sandboxOptions.shape.image,
  layers: sandboxOptions.shape.layers,
  env: field.env.nullish(),
  mergeStderr: z.boolean().nullish(),
  timeoutMs,
  cpuTimeoutMs: timeoutMs,
  compileTimeoutMs: timeoutMs,
  outputBytesMax: field.count.max(LIMITS.outputBytes).nullish(),
  cpus: z.number().min(1).max(1024).nullish(),
  memoryMb: sandboxOptions.shape.memoryMb,
  diskMb: z.int().min(1).max(16_777_216).nullish(),
  processesMax: sandboxOptions.shape.processesMax,
});
export type CallProgram = z.infer<typeof callProgram>;

/** Also refuses a file of the call that would take the place of its code. */
export function languageOf(program: CallProgram): Language {
  const language = definitionOf(program.language);
  const plain = (path: string): string => path.replace(/^(\/call\/)?(\.\/)*/, '');
  const clash = Object.keys(program.files ?? {}).find((path) => plain(path) === plain(language.file));
  if (clash === undefined) return language;
  throw failure('invalid', `The call's file ${JSON.stringify(clash)} is where its "code" goes. Rename it.`);
}

function definitionOf(language: CallProgram['language']): Language {
  if (typeof language !== 'string') return check(languageDefinition, language, '"language"');
  const known = languageNamed(language);
  if (known) return known;
  throw failure(
    'invalid',
    `There is no language ${JSON.stringify(language)}. Use ${Object.keys(LANGUAGES).join(', ')}, or give a definition: { file, compile, run }.`,
  );
}

export const callIdentity = z.strictObject({
  /** Unique in the project. */
  key: field.key.nullish(),
  /** The name of the sandbox that the call grades. */
  parent: field.name.nullish(),
  /** While calls wait, jobs take turns. */
  job: field.text.max(LIMITS.labelChars).nullish(),
});

const chunkIndex = field.count.max((2 * CALL_LIMITS.resultBytes) / LIMITS.chunkBytes);

export const CALL_REQUESTS = {
  /** `requestId` is random, and the same in every copy. */
  call: callIdentity
    .extend({
      requestId: field.id,
      caller: field.text.max(256).nullish(),
      /** Absent if it was sent with `call-put`. */
      program: callProgram.nullish(),
      /** A node has named this target, which then does not pass the call on to share the load. */
      directed: z.boolean().nullish(),
      waitMs: field.waitMs.nullish(),
    })
    .strict(),
  /** A program too large for one request, encoded, in chunks from 0. All go to the node that answers the first. */
  'call-put': z.strictObject({
    requestId: field.id,
    sizeBytes: field.count.min(1).max(CALL_LIMITS.requestBytes),
    index: chunkIndex,
    data: field.bytes.refine((chunk) => chunk.length <= LIMITS.chunkBytes, 'is too long'),
  }),
  /** A chunk of a 'large' result. */
  'call-get': z.strictObject({ requestId: field.id, index: chunkIndex }),
  /** A chunk of the encoded CallRecord under a key. */
  'call-record': z.strictObject({ key: field.key, index: chunkIndex }),
  /** The keys of the calls whose parent is that attempt. */
  'call-list': z.strictObject({ name: field.name, id: field.id, after: field.count.nullish() }),
};

export interface RunResult extends CommandEnd<Uint8Array> {
  readonly files: Readonly<Record<string, Uint8Array | null>>;
  /** Null without `expected`. */
  readonly matched: boolean | null;
}

export interface CallOutcome {
  /** Null if the language has no such step. */
  readonly compile: CommandEnd<Uint8Array> | null;
  /** In the order of the inputs. None if compiling failed, and none after a failure with `stopOnFailure`. */
  readonly runs: readonly RunResult[];
}

/** This shape is stored. In `program`, inputs and files over 4 KiB are `{ blob, sizeBytes }`, by their SHA-256. */
export interface CallRecord {
  readonly key: string;
  readonly parent: string | null;
  readonly caller: string;
  readonly atMs: number;
  readonly program: Readonly<Record<string, unknown>>;
  readonly outcome: CallOutcome;
}

export interface CallReplies {
  call:
    | { readonly status: 'pending'; readonly node: string }
    | { readonly status: 'done'; readonly outcome: CallOutcome; readonly replayed: boolean }
    /** Fetch the encoded outcome from that node. */
    | {
        readonly status: 'large';
        readonly node: string;
        readonly sha256: string;
        readonly sizeBytes: number;
        readonly replayed: boolean;
      }
    /** Nothing was recorded. */
    | { readonly status: 'failed'; readonly error: ErrorData }
    /** Here and below: the node no longer has the request. Begin again. */
    | { readonly status: 'forgotten' };
  'call-put': { readonly node: string; readonly forgotten: boolean };
  'call-get': { readonly data: Uint8Array | null };
  'call-record': { readonly data: Uint8Array | null; readonly sizeBytes: number };
  'call-list': { readonly keys: readonly string[]; readonly next: number | null };
}

export function succeeded(end: CommandEnd<unknown> & { readonly matched?: boolean | null }): boolean {
  return end.outcome === 'exited' && end.exitCode === 0 && end.matched !== false;
}
