// FnCall: what callers pass in and get back. docs/calls.md is the reference.
import { z } from 'zod';
import {
  callIdentity,
  callInput,
  callProgram,
  languageOf,
  succeeded,
  type CallOutcome,
  type CallProgram,
  type CallRecord,
  type CallReplies,
  type RunResult,
} from '../../actors/protocol/calls.js';
import { check } from '../../actors/protocol/check.js';
import { decode } from '../../actors/protocol/codec.js';
import type { SandboxInfo } from '../../actors/protocol/info.js';
import type { Language } from '../../actors/protocol/languages.js';
import { LIMITS } from '../../actors/protocol/limits.js';
import type { CommandEnd } from '../../actors/protocol/results.js';
import { abandonable } from './abort.js';
import { takeSignal } from './arguments.js';
import { CallTransport, type Delivered } from './call-transport.js';
import type { Link } from './link.js';
import { resultFrom } from './results.js';
import type { CommandResult, Data, WaitOptions } from './types.js';

type Listed = 'language' | 'layers' | 'returnFiles' | 'inputs' | 'stopOnFailure';

interface ProgramOptions extends Omit<CallProgram, Listed>, z.infer<typeof callIdentity>, WaitOptions {
  /** A name from `LANGUAGES` or from the `languages` of `connect`, or a definition. */
  readonly language: string | Language;
  readonly layers?: readonly string[] | null;
  readonly returnFiles?: readonly string[] | null;
}

export interface CallInput {
  readonly stdin?: Data | null;
  readonly args?: readonly string[] | null;
  /** Compared with stdout, apart from white space at the ends of lines and of the whole. */
  readonly expected?: Data | null;
}

export interface CallOptions extends ProgramOptions, CallInput {}

export interface BatchOptions extends ProgramOptions {
  /** Text or bytes alone are the stdin. */
  readonly inputs: readonly (Data | CallInput)[];
  readonly stopOnFailure?: boolean | null;
}

/** `ok` also needs that stdout was what was `expected`. */
export interface InputResult extends CommandResult {
  /** Each of `returnFiles`. Null for one that is absent, or no regular file. */
  readonly files: Readonly<Record<string, Uint8Array | null>>;
  /** Null without `expected`. */
  readonly matched: boolean | null;
}

/** If compiling failed, nothing ran: the outcome, exit code and signal are the compiler's, and the rest is empty. */
export interface CallResult extends InputResult {
  /** Null if the language has no such step. */
  readonly compile: CommandResult | null;
}

export interface BatchResult {
  /** It compiled, and every result is `ok`. */
  readonly ok: boolean;
  readonly compile: CommandResult | null;
  /** In the order of the inputs, as far as they ran. */
  readonly results: readonly InputResult[];
  readonly replayed: boolean;
}

/** A call whose `parent` is the sandbox. */
export interface HistoryCall extends Omit<BatchResult, 'replayed'>, Omit<CallRecord, 'outcome' | 'parent'> {}

const shared = { ...callIdentity.shape, ...callProgram.omit({ inputs: true, stopOnFailure: true }).shape };
const callOptions = z.strictObject({ ...shared, ...callInput.shape });
const batchOptions = z.strictObject({
  ...shared,
  stopOnFailure: callProgram.shape.stopOnFailure,
  inputs: z.preprocess(
    (inputs) =>
      Array.isArray(inputs)
        ? inputs.map((input: unknown) =>
            typeof input === 'string' || input instanceof Uint8Array ? { stdin: input } : input,
          )
        : inputs,
    callProgram.shape.inputs,
  ),
});

function batchResult({ outcome, replayed }: Delivered): BatchResult {
  const plain = (end: CommandEnd<Uint8Array>): CommandResult =>
    resultFrom(end, end.stdout, end.stderr, replayed);
  const ofInput = (run: RunResult): InputResult => ({
    ...plain(run),
    ...{ ok: succeeded(run), files: run.files, matched: run.matched },
  });
  const results = outcome.runs.map(ofInput);
  const ok = results.length > 0 && results.every((result) => result.ok);
  return { ok, compile: outcome.compile && plain(outcome.compile), results, replayed };
}

function notRun({ compile }: CallOutcome, returnFiles: readonly string[]): RunResult {
  const nothing = new Uint8Array();
  return {
    ...(compile as CommandEnd<Uint8Array>),
    ...{ stdout: nothing, stderr: nothing, stdoutSizeBytes: 0, stderrSizeBytes: 0, truncated: false },
    ...{ durationMs: 0, cpuMs: 0, cpuWaitMs: 0, matched: null },
    files: Object.fromEntries(returnFiles.map((path) => [path, null])),
  };
}

export class Calls {
  constructor(
    private readonly link: Link,
    private readonly languages: Readonly<Record<string, Language>>,
  ) {}

  async one(options: CallOptions): Promise<CallResult> {
    const [signal, rest] = takeSignal(options, 'call');
    const { stdin, args, expected, ...given } = check(callOptions, rest, 'options of call');
    const { outcome, replayed } = await this.#send({ ...given, inputs: [{ stdin, args, expected }] }, signal);
    const runs = outcome.runs.length > 0 ? outcome.runs : [notRun(outcome, given.returnFiles ?? [])];
    const { compile, results } = batchResult({ outcome: { ...outcome, runs }, replayed });
    return { ...(results[0] as InputResult), compile };
  }

  async batch(options: BatchOptions): Promise<BatchResult> {
    const [signal, rest] = takeSignal(options, 'callBatch');
    return batchResult(await this.#send(check(batchOptions, rest, 'options of callBatch'), signal));
  }

  #send(given: z.infer<typeof batchOptions>, signal: AbortSignal | null): Promise<Delivered> {
    const { key, parent, job, ...program } = given;
    const { language } = program;
    if (typeof language === 'string' && Object.hasOwn(this.languages, language)) {
      program.language = { ...this.languages[language] };
    }
    languageOf(program);
    return abandonable(new CallTransport(this.link, { key, parent, job }, program, signal).deliver(), signal);
  }
}

async function readRecord(link: Link, key: string, signal: AbortSignal | null): Promise<CallRecord | null> {
  const chunks: Uint8Array[] = [];
  for (let index = 0; ; index++) {
    const { data, sizeBytes } = await link.ask('call-record', { key, index }, { signal });
    if (!data) return null;
    chunks.push(data);
    if ((index + 1) * LIMITS.chunkBytes >= sizeBytes) return decode(Buffer.concat(chunks)) as CallRecord;
  }
}

/** The records of the calls that name that attempt as their `parent`. */
export async function readCalls(
  link: Link,
  { name, id }: SandboxInfo,
  except: readonly string[],
  signal: AbortSignal | null,
): Promise<CallRecord[]> {
  const keys = new Set<string>();
  for (let after: number | null = 0; after !== null;) {
    const page: CallReplies['call-list'] = await link.ask('call-list', { name, id, after }, { signal });
    for (const key of page.keys) keys.add(key);
    after = page.next;
  }
  for (const key of except) keys.delete(key);
  const records: CallRecord[] = [];
  for (const key of keys) {
    const record = await readRecord(link, key, signal);
    // Another call may have won the key.
    if (record?.parent === name) records.push(record);
  }
  return records;
}

export function historyCall({ key, caller, atMs, program, outcome }: CallRecord): HistoryCall {
  const { ok, compile, results } = batchResult({ outcome, replayed: false });
  return { key, caller, atMs, program, ok, compile, results };
}
