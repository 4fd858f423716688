// A trajectory as one line of JSON. docs/search.md describes it; fields may be added, and none taken away.
import { isUtf8 } from 'node:buffer';
import { decode } from '../../../actors/protocol/codec.js';
import { errorData, failure } from '../../../actors/protocol/errors.js';
import type { StepAccepted } from '../../../actors/protocol/events.js';
import { payloadSize, type Payload } from '../../../actors/protocol/fields.js';
import { LIMITS } from '../../../actors/protocol/limits.js';
import type { StepEnd } from '../../../actors/protocol/results.js';
import type { RolloutSummary, TimedEvent } from '../../../actors/protocol/rollouts.js';
import { evolveSummary, initialSummary } from '../../../actors/sandbox/summary.js';
import type { Exported } from './masking.js';

const FORMAT = 1;
/** Larger files, and larger stdin, are given by their size only. */
const FILE_BYTES_MAX = 16 * 2 ** 20;
/** Steps whose data is MessagePack, and not the bytes of a file or a picture. */
const VALUE_KINDS = ['remember', 'list', 'serial'];

type Timed<T> = T & { readonly atMs: number };

function json(value: unknown): string {
  return JSON.stringify(value, function (this: Record<string, unknown>, key, shown: unknown) {
    const item = this[key];
    if (item instanceof Uint8Array) return { base64: Buffer.from(item).toString('base64') };
    return typeof item === 'bigint' ? String(item) : shown;
  });
}

async function whole({ bytes }: Exported, payload: Payload): Promise<Buffer> {
  const pieces: Uint8Array[] = [];
  for await (const piece of bytes(payload)) pieces.push(piece);
  return Buffer.concat(pieces);
}

async function content(exported: Exported, payload: Payload): Promise<unknown> {
  if (payloadSize(payload) > FILE_BYTES_MAX) return { omitted: true, sizeBytes: payloadSize(payload) };
  const bytes = await whole(exported, payload);
  return isUtf8(bytes) ? bytes.toString() : bytes;
}

async function valueOf(
  exported: Exported,
  { action, number }: StepAccepted,
  { result }: StepEnd,
): Promise<unknown> {
  if (result?.kind === 'image') return result.image;
  if (result?.kind === 'children') return result.children;
  if (result?.kind !== 'data') return null;
  if (!VALUE_KINDS.includes(action.kind) || payloadSize(result.data) > LIMITS.rememberedBytes) {
    return content(exported, result.data);
  }
  const bytes = await whole(exported, result.data);
  try {
    return decode(bytes);
  } catch {
    const name = JSON.stringify(exported.trajectory.sandbox.name);
    throw failure(
      'invalid',
      `The value of step ${number} of ${name} is not MessagePack. Export it as SQLite.`,
    );
  }
}

/** Output goes piece by piece, since its JSON may be longer than a string can be. */
async function* jsonText({ bytes }: Exported, payload: Payload): AsyncGenerator<string> {
  const decoder = new TextDecoder('utf-8', { ignoreBOM: true });
  yield '"';
  for await (const piece of bytes(payload)) yield json(decoder.decode(piece, { stream: true })).slice(1, -1);
  yield json(decoder.decode()).slice(1);
}

/** The JSON of an object, left open for more fields. */
const opened = (fields: object): string => json(fields).slice(0, -1);

async function* stepJson(
  exported: Exported,
  step: Timed<StepAccepted>,
  end: Timed<StepEnd> | null,
): AsyncGenerator<string> {
  const action: Record<string, unknown> = { ...step.action };
  for (const name of ['stdin', 'data']) {
    if (action[name] != null) action[name] = await content(exported, action[name] as Payload);
  }
  yield opened({
    number: step.number,
    id: step.key ?? step.position ?? step.number,
    action,
    acceptedAtMs: step.atMs,
    finishedAtMs: end?.atMs ?? null,
    value: end && (await valueOf(exported, step, end)),
    error: end?.error ?? null,
  });
  if (end?.result?.kind !== 'command') return yield ',"result":null}';
  const { kind, stdout, stderr, ...facts } = end.result;
  yield `,"result":${opened({ ok: facts.outcome === 'exited' && facts.exitCode === 0, ...facts })},"stdout":`;
  yield* jsonText(exported, stdout);
  yield ',"stderr":';
  yield* jsonText(exported, stderr);
  yield '}}';
}

function endOfOpenSteps(events: readonly TimedEvent[]): Timed<StepEnd> | null {
  const ended = events.find((event) => event.type === 'ended');
  if (ended?.reason !== 'lost') return ended ? { atMs: ended.atMs, error: ended.error } : null;
  const message = `This step may or may not have run. ${ended.error.message}`;
  return { atMs: ended.atMs, error: errorData('outcome-unknown', message) };
}

/** The pieces of one line, its newline included. */
export async function* jsonLine(exported: Exported): AsyncGenerator<string> {
  const { events } = exported.trajectory;
  const ends = new Map<number, Timed<StepEnd>>();
  let summary!: RolloutSummary;
  for (const event of events) {
    summary =
      event.type === 'created'
        ? initialSummary(event, event.atMs)
        : evolveSummary(summary, event, event.atMs);
    if (event.type === 'step-finished') ends.set(event.number, event);
  }
  const lastEnd = endOfOpenSteps(events);
  const { sandbox, ...verdict } = summary;
  yield `${opened({ format: FORMAT, ...sandbox, ...verdict })},"steps":[`;
  for (const [index, step] of events.filter((event) => event.type === 'step-accepted').entries()) {
    if (index > 0) yield ',';
    yield* stepJson(exported, step, ends.get(step.number) ?? lastEnd);
  }
  yield ']}\n';
}
