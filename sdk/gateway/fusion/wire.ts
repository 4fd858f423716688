// SandboxFusion's request as a call, and the call's result as SandboxFusion's reply.
import { constants } from 'node:os';
import { z } from 'zod';
import { CALL_LIMITS } from '../../../actors/protocol/calls.js';
import { check } from '../../../actors/protocol/check.js';
import { failure } from '../../../actors/protocol/errors.js';
import { LANGUAGES, type Language } from '../../../actors/protocol/languages.js';
import type { CallOptions, CallResult } from '../../client/calls.js';
import type { CommandResult } from '../../client/types.js';

const OUTPUT_MB = 8;
/** For a request that sets no limit. SandboxFusion's isolated mode has the same. */
const MEMORY_MB = 4096;
/** verl waits this much longer than both time limits, and then scores a wrong answer. */
const PATIENCE_MS = 10_000;
/** For the request's way to us, the reply's way back, and a timer that fires late. */
const MARGIN_MS = 3000;

/** What verl's wrapper for `fn_name` imports beyond the usual. */
const WRAPPER_MODULES = ['datetime', 'statistics', 'traceback'];

const FUSION_LANGUAGES: Readonly<Record<string, Language>> = {
  python: { ...LANGUAGES.python, preload: [...LANGUAGES.python.preload, ...WRAPPER_MODULES] },
  bash: LANGUAGES.bash,
  cpp: LANGUAGES.cpp,
  nodejs: LANGUAGES.javascript,
  perl: { file: 'main.pl', run: ['perl', 'main.pl'] },
};

const seconds = z
  .number()
  .positive()
  .max(CALL_LIMITS.timeoutMs / 1000)
  .default(10);
const base64 = z
  .string()
  .transform((text) => text.replace(/\s/g, ''))
  .refine(
    (text) => text.length % 4 === 0 && !/[^A-Za-z0-9+/]/.test(text.replace(/==?$/, '')),
    'must be base64',
  );

const runCodeRequest = z.object({
  code: z.string(),
  language: z.string().max(64),
  stdin: z.string().nullish(),
  compile_timeout: seconds,
  run_timeout: seconds,
  memory_limit_MB: z.int().nullish(),
  files: z.record(z.string(), base64.nullable()).nullish(),
  fetch_files: z.array(z.string()).nullish(),
});

export interface Run {
  readonly call: CallOptions;
  /** From the request's arrival. A later reply would find verl gone. */
  readonly answerWithinMs: number;
}

export function runOf(body: unknown, image: string | null): Run {
  const request = check(runCodeRequest, body, 'request');
  if (!Object.hasOwn(FUSION_LANGUAGES, request.language)) {
    const known = Object.keys(FUSION_LANGUAGES).join(', ');
    throw failure(
      'unsupported',
      `The language ${JSON.stringify(request.language)} is not served. Use ${known}.`,
    );
  }
  const [compileTimeoutMs, timeoutMs] = [request.compile_timeout * 1000, request.run_timeout * 1000];
  const limitMb = request.memory_limit_MB ?? 0;
  const files = Object.entries(request.files ?? {}).flatMap(([path, content]) =>
    content === null ? [] : [[path, Buffer.from(content, 'base64')] as const],
  );
  return {
    answerWithinMs: compileTimeoutMs + timeoutMs + PATIENCE_MS - MARGIN_MS,
    call: {
      ...{ image, compileTimeoutMs, timeoutMs },
      language: FUSION_LANGUAGES[request.language] as Language,
      // As bytes, since a model may write half a surrogate pair, which is no text.
      code: Buffer.from(request.code),
      stdin: Buffer.from(request.stdin ?? ''),
      files: Object.fromEntries(files),
      returnFiles: request.fetch_files,
      memoryMb: limitMb > 0 ? limitMb : MEMORY_MB,
      outputBytesMax: OUTPUT_MB << 20,
    },
  };
}

/** As Python's `subprocess` gives it: a signal is its number, negated. */
function returnCodeOf({ outcome, exitCode, signal }: CommandResult): number | null {
  if (outcome === 'timed-out') return null;
  if (outcome === 'exited') return exitCode;
  const numbers: Partial<Record<string, number>> = constants.signals;
  return -(numbers[signal ?? ''] ?? constants.signals.SIGKILL);
}

function stageOf(result: CommandResult): object {
  return {
    status: result.outcome === 'timed-out' ? 'TimeLimitExceeded' : 'Finished',
    execution_time: result.durationMs / 1000,
    cpu_time: result.cpuMs / 1000,
    return_code: returnCodeOf(result),
    stdout: result.stdout,
    stderr: result.stderr,
  };
}

function remarkOn({ outcome, truncated }: CallResult): string {
  if (outcome === 'out-of-memory') return 'The program was killed at its memory limit.';
  return truncated ? `A stream had over ${OUTPUT_MB} MiB and lacks its middle, or a file was too large.` : '';
}

export function replyOf(result: CallResult): object {
  const files = Object.entries(result.files).flatMap(([path, content]) =>
    content ? [[path, Buffer.from(content).toString('base64')] as const] : [],
  );
  return {
    status: result.ok ? 'Success' : 'Failed',
    message: remarkOn(result),
    compile_result: result.compile && stageOf(result.compile),
    run_result: result.compile?.ok === false ? null : stageOf(result),
    executor_pod_name: null,
    files: Object.fromEntries(files),
  };
}
