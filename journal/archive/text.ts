// The text of a step that a search looks through.
import { inputOf, type Action } from '../../actors/protocol/actions.js';
import { decode } from '../../actors/protocol/codec.js';
import type { SandboxEvent, StepAccepted } from '../../actors/protocol/events.js';
import type { BlobReference, Payload } from '../../actors/protocol/fields.js';
import { LIMITS } from '../../actors/protocol/limits.js';
import type { StepEnd } from '../../actors/protocol/results.js';

const END_BYTES = LIMITS.searchedEndBytes;
const TITLE_CHARS = 200;
/** Between two pieces of text. No search for plain words matches across it. */
const GAP = '\n…\n';
// eslint-disable-next-line no-control-regex -- Colours would part the words that a reader sees together.
const COLOURS = /\x1b\[[0-9;?]{0,64}[A-Za-z]/g;

/** The text of the blobs that events name, by the blob's name. */
export type BlobTexts = ReadonlyMap<string, string>;

/** SQLite takes a NUL as the end of a text. */
export const withoutNul = (text: string): string => text.replaceAll('\0', ' ');

const textOf = (bytes: Uint8Array): string =>
  Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length).toString();

export function joinEnds(head: Uint8Array, tail: Uint8Array): string {
  return textOf(head.subarray(0, END_BYTES)) + GAP + textOf(tail.subarray(-END_BYTES));
}

function endsOf(bytes: Uint8Array): string {
  if (bytes.length <= 2 * END_BYTES) return textOf(bytes);
  return joinEnds(bytes, bytes);
}

/** The head and the tail of a blob, from at most three of its chunks. A chunk that is gone counts as empty. */
export async function blobText(
  { sizeBytes }: BlobReference,
  chunk: (index: number) => Promise<Uint8Array | null>,
): Promise<string> {
  const [from, to] = [sizeBytes - END_BYTES, sizeBytes - 1].map((at) =>
    Math.floor(Math.max(0, at) / LIMITS.chunkBytes),
  ) as [number, number];
  const head = (await chunk(0)) ?? new Uint8Array();
  const tail: Uint8Array[] = [];
  for (let index = from; index <= to; index++) {
    tail.push(index === 0 ? head : ((await chunk(index)) ?? new Uint8Array()));
  }
  return joinEnds(head, Buffer.concat(tail));
}

function payloadsOf(event: SandboxEvent): Payload[] {
  if (event.type === 'step-accepted') return [inputOf(event.action)].filter((input) => input !== null);
  const result = event.type === 'step-finished' ? event.result : null;
  if (result?.kind === 'command') return [result.stdout, result.stderr];
  return result?.kind === 'data' ? [result.data] : [];
}

export function blobsOf(event: SandboxEvent): BlobReference[] {
  return payloadsOf(event).filter((payload): payload is BlobReference => !(payload instanceof Uint8Array));
}

function payloadText(payload: Payload | null, blobs: BlobTexts): string {
  if (payload === null) return '';
  return payload instanceof Uint8Array ? endsOf(payload) : (blobs.get(payload.blob) ?? '');
}

function stringsIn(value: unknown, depth = 0): string[] {
  if (typeof value === 'string') return [value];
  if (value instanceof Uint8Array) return [textOf(value)];
  if (typeof value !== 'object' || value === null || depth > LIMITS.nesting) return [];
  return Object.values(value).flatMap((inner) => stringsIn(inner, depth + 1));
}

/** MessagePack keeps strings as they are, so they are found in the ends of a value that cannot be decoded too. */
function valueText(payload: Payload, blobs: BlobTexts, pick: (value: unknown) => unknown): string {
  if (!(payload instanceof Uint8Array)) return payloadText(payload, blobs);
  try {
    return endsOf(Buffer.from(stringsIn(pick(decode(payload))).join('\n')));
  } catch {
    return endsOf(payload);
  }
}

const joined = (pieces: readonly string[]): string => withoutNul(pieces.filter(Boolean).join(GAP));

function subjectOf({ action, key }: StepAccepted): string {
  if ('command' in action) return [action.command ?? []].flat().join(' ');
  if ('path' in action) return action.path;
  if (action.kind === 'remember') return key ?? '';
  if (action.kind === 'input') return `to step ${action.step}`;
  if (action.kind === 'mouse') return `${action.gesture} at ${action.x},${action.y}`;
  const { kind, ...rest } = action;
  return stringsIn(rest).join(' ');
}

export function titleOf(event: StepAccepted): string {
  return withoutNul([...subjectOf(event).slice(0, 2 * TITLE_CHARS)].slice(0, TITLE_CHARS).join(''));
}

export function inputText(event: StepAccepted, blobs: BlobTexts): string {
  const { action } = event;
  const folder = 'cwd' in action ? (action.cwd ?? '') : '';
  return joined([subjectOf(event), folder, payloadText(inputOf(action), blobs)]);
}

function resultTexts(kind: Action['kind'], { result }: StepEnd, blobs: BlobTexts): string[] {
  if (result?.kind === 'command')
    return [result.stdout, result.stderr].map((bytes) => payloadText(bytes, blobs));
  if (result?.kind === 'image') return [result.image];
  if (result?.kind === 'children') return [result.children.map(({ name }) => name).join('\n')];
  if (result?.kind !== 'data' || kind === 'screenshot') return [];
  if (kind === 'remember' || kind === 'serial') return [valueText(result.data, blobs, (value) => value)];
  if (kind !== 'list') return [payloadText(result.data, blobs)];
  return [
    valueText(result.data, blobs, (entries) => (entries as { name: string }[]).map(({ name }) => name)),
  ];
}

export function outputText(kind: Action['kind'], end: StepEnd, blobs: BlobTexts): string {
  return joined([...resultTexts(kind, end, blobs), end.error?.message ?? '']).replace(COLOURS, '');
}
