// Steps and calls for programs: `--json` and JSON Lines have the same shapes. docs/search.md describes them; fields may be
// added, and none taken away.
import { isUtf8 } from 'node:buffer';
import { succeeded, type CallRecord } from '../../actors/protocol/calls.js';
import { payloadSize, type Payload } from '../../actors/protocol/fields.js';
import type { CommandEnd } from '../../actors/protocol/results.js';
import { safe } from '../cli/print.js';
import { valueOf, type ReadBytes } from './payload-bytes.js';
import type { StepRow, Timeline } from './timeline.js';

/** A file may have gigabytes. Of a larger one than this, only the size is given. */
const FILE_BYTES_MAX = 16 * 2 ** 20;
const PIECE_CHARACTERS = 2 ** 20;

function replace(this: Record<string, unknown>, key: string, shown: unknown): unknown {
  const given = this[key];
  if (given instanceof Uint8Array) return { base64: Buffer.from(given).toString('base64') };
  return typeof given === 'bigint' ? String(given) : shown;
}

/** On one line. The escapes that `safe` adds are JSON's own. */
export function toJson(value: unknown): string {
  return safe(JSON.stringify(value, replace));
}

function* tokensOf(value: unknown): Generator<string> {
  if (typeof value === 'string' && value.length > PIECE_CHARACTERS) {
    yield '"';
    for (let at = 0; at < value.length; at += PIECE_CHARACTERS)
      yield toJson(value.slice(at, at + PIECE_CHARACTERS)).slice(1, -1);
    return yield '"';
  }
  const isList = Array.isArray(value);
  const isMap =
    typeof value === 'object' && value !== null && Object.getPrototypeOf(value) === Object.prototype;
  if (!isList && !isMap) return yield toJson(value ?? null);
  yield isList ? '[' : '{';
  for (const [at, [key, item]] of Object.entries(value as object).entries()) {
    yield `${at > 0 ? ',' : ''}${isList ? '' : `${toJson(key)}:`}`;
    yield* tokensOf(item);
  }
  yield isList ? ']' : '}';
}

/** As `toJson`, for a record whose JSON may be longer than a string can be. */
export function* jsonPieces(value: unknown, before = '', after = ''): Generator<string> {
  let piece = before;
  for (const token of tokensOf(value)) {
    piece += token;
    if (piece.length < PIECE_CHARACTERS) continue;
    yield piece;
    piece = '';
  }
  yield piece + after;
}

/** Text if it is UTF-8. A call's large input is recorded only by its digest, so `read` is null for it. */
async function contentOf(data: Payload | null, read: ReadBytes | null): Promise<unknown> {
  if (data === null) return null;
  const sizeBytes = payloadSize(data);
  const bytes = data instanceof Uint8Array ? data : sizeBytes <= FILE_BYTES_MAX && (await read?.(data));
  if (!bytes || sizeBytes > FILE_BYTES_MAX) return { omitted: true, sizeBytes };
  return isUtf8(bytes) ? Buffer.from(bytes).toString() : bytes;
}

async function mapContents(files: Readonly<Record<string, Payload | null>>): Promise<object> {
  const entries = Object.entries(files).map(
    async ([path, data]) => [path, await contentOf(data, null)] as const,
  );
  return Object.fromEntries(await Promise.all(entries));
}

async function commandRecord(end: CommandEnd<Payload>, read: ReadBytes): Promise<object> {
  const { kind, ...record }: Record<string, unknown> = { ok: succeeded(end), ...end };
  for (const stream of ['stdout', 'stderr'] as const) {
    const bytes = await read(end[stream]);
    record[stream] = bytes.toString();
    if (!isUtf8(bytes)) record[`${stream}Base64`] = bytes.toString('base64');
  }
  return record;
}

async function valueRecord(step: StepRow, read: ReadBytes): Promise<unknown> {
  const { action, result } = step;
  if (result?.kind === 'image') return result.image;
  if (result?.kind === 'children') return result.children;
  if (result?.kind !== 'data') return null;
  const value = await valueOf(step, read);
  if (value === undefined) return contentOf(result.data, read);
  if (action.kind !== 'serial') return value;
  return { ...value, data: await contentOf((value as { data: Uint8Array }).data, read) };
}

/** The fields of a step of `client.history`, and its `outcome`. */
export async function stepRecord(step: StepRow, read: ReadBytes): Promise<object> {
  const action: Record<string, unknown> = { ...step.action };
  for (const field of ['data', 'stdin', 'write']) {
    if (action[field]) action[field] = await contentOf(action[field] as Payload, read);
  }
  return {
    number: step.number,
    id: step.id,
    caller: step.caller,
    action,
    acceptedAtMs: step.atMs,
    finishedAtMs: step.endedAtMs,
    outcome: step.outcome,
    result: step.result?.kind === 'command' ? await commandRecord(step.result, read) : null,
    value: await valueRecord(step, read),
    error: step.error,
  };
}

/** The fields of a call of `client.history`. */
export async function callRecord(
  { key, caller, atMs, program, outcome }: CallRecord,
  read: ReadBytes,
): Promise<object> {
  const { compile, runs } = outcome;
  const inputs = (program.inputs as Record<'stdin' | 'expected', Payload | null>[]).map(async (input) => ({
    ...input,
    ...(await mapContents({ stdin: input.stdin, expected: input.expected })),
  }));
  const results = runs.map(async (run) => ({
    ...(await commandRecord(run, read)),
    files: await mapContents(run.files),
  }));
  return {
    ...{ key, caller, atMs },
    program: {
      ...program,
      files: await mapContents(program.files as Record<string, Payload>),
      inputs: await Promise.all(inputs),
    },
    ok: runs.length > 0 && runs.every(succeeded),
    compile: compile && (await commandRecord(compile, read)),
    results: await Promise.all(results),
  };
}

/** The object `head` with `calls` and `steps`, of which one at a time is in memory. `gap` comes before each of those. */
export async function* rolloutJson(
  head: object,
  { calls, steps }: Pick<Timeline, 'calls' | 'steps'>,
  read: ReadBytes,
  gap = '',
): AsyncGenerator<string> {
  const before = (at: number): string => (at > 0 ? `,${gap}` : gap);
  yield `${toJson(head).slice(0, -1)},"calls":[`;
  for (const [at, call] of [...calls.values()].entries())
    yield* jsonPieces(await callRecord(call, read), before(at));
  yield '],"steps":[';
  for (const [at, step] of steps.entries()) yield* jsonPieces(await stepRecord(step, read), before(at));
  yield `${gap}]}\n`;
}
