// A step as the page draws it: its payloads decoded, and cut to a size that a browser can hold.
import { decode } from '../../actors/protocol/codec.js';
import { payloadSize, type Payload } from '../../actors/protocol/fields.js';
import type { FileEntry } from '../../actors/protocol/results.js';
import { settingsOf } from '../replay/align.js';
import { chatReplyText } from '../replay/chat-reply.js';
import { decisiveRun } from '../replay/timeline-calls.js';
import { durationOf, endOf, showSpan, showValue } from '../replay/timeline-words.js';
import type { NoteRow, StepRow, Timeline } from '../replay/timeline.js';
import type { NoteView, Part, StepView } from './api.js';
import { PNG_BYTES_MAX, pngSize } from './png.js';

/** How much of a text's beginning is shown, and again of its end. */
interface Extent {
  readonly lines: number;
  readonly chars: number;
}
export const PREVIEW: Extent = { lines: 5, chars: 600 };
export const FULL: Extent = { lines: 1000, chars: 100_000 };

/** Of a larger payload only the beginning is shown. */
const READ_BYTES_MAX = 4 * 2 ** 20;
const SNIFFED_BYTES = 4096;

/** The kinds of step whose data is MessagePack, and what that part is called. */
const PACKED_PARTS = new Map([
  ['remember', 'value'],
  ['list', 'entries'],
  ['serial', 'serial'],
]);

type Reader = (payload: Payload) => AsyncIterable<Uint8Array>;

interface Named {
  readonly name: string;
  readonly payload: Payload;
  readonly writtenBytes?: number;
}

const isPayload = (value: unknown): value is Payload =>
  value instanceof Uint8Array || typeof (value as { blob?: unknown } | null)?.blob === 'string';

/** What went in, then what came out. */
export function payloadsOf({ action, result }: StepRow): Named[] {
  const named: Named[] = [];
  if ('stdin' in action && isPayload(action.stdin)) named.push({ name: 'stdin', payload: action.stdin });
  if ('data' in action && isPayload(action.data)) named.push({ name: 'written', payload: action.data });
  if (result?.kind === 'command') {
    named.push({ name: 'stdout', payload: result.stdout, writtenBytes: result.stdoutSizeBytes });
    named.push({ name: 'stderr', payload: result.stderr, writtenBytes: result.stderrSizeBytes });
  } else if (result && 'data' in result && isPayload(result.data)) {
    named.push({ name: PACKED_PARTS.get(action.kind) ?? 'content', payload: result.data });
  }
  return named.filter(({ payload, writtenBytes }) => (writtenBytes ?? payloadSize(payload)) > 0);
}

export async function beginningOf(pieces: AsyncIterable<Uint8Array>, bytesMax: number): Promise<Buffer> {
  const read: Uint8Array[] = [];
  let sizeBytes = 0;
  for await (const piece of pieces) {
    read.push(piece);
    if ((sizeBytes += piece.length) >= bytesMax) break;
  }
  return Buffer.concat(read, Math.min(sizeBytes, bytesMax));
}

function shorten(whole: string, { lines, chars }: Extent): { head: string; tail: string; cut: boolean } {
  const text = whole.replace(/\r?\n$/, '');
  const linesOf = (piece: string): string[] => piece.split(/(?<=\n|\r(?!\n))/);
  if (text.length <= 2 * chars && linesOf(text).length <= 2 * lines + 1)
    return { head: text, tail: '', cut: false };
  const head = linesOf(text.slice(0, chars)).slice(0, lines).join('');
  const tail = linesOf(text.slice(-chars)).slice(-lines).join('');
  return { head: head.replace(/\r?\n$/, ''), tail, cut: true };
}

/** Null for what is not MessagePack: the node stores a remembered value without reading it. */
function unpacked(name: string, bytes: Buffer, extent: Extent): string | null {
  try {
    const value = decode(bytes);
    if (typeof value === 'string') return value;
    if (name === 'serial') return new TextDecoder().decode((value as { data: Uint8Array }).data);
    if (name === 'entries') {
      return (value as FileEntry[]).map((one) => one.name + (one.type === 'directory' ? '/' : '')).join('\n');
    }
    const reply = chatReplyText(value);
    if (extent !== FULL) return reply ?? showValue(value);
    return `${reply === null ? '' : `${reply}\n\n`}${JSON.stringify(JSON.parse(showValue(value)), null, 2)}`;
  } catch {
    return null;
  }
}

function contentOf({ name, payload }: Named, bytes: Buffer, extent: Extent): Part['content'] {
  const size = payloadSize(payload) <= PNG_BYTES_MAX && pngSize(bytes);
  if (size) return { type: 'image', ...size };
  const whole = bytes.length === payloadSize(payload);
  let text: string | null;
  if ([...PACKED_PARTS.values()].includes(name)) text = whole ? unpacked(name, bytes, extent) : null;
  // A stream is always shown, or one NUL would hide what a command printed.
  else
    text = name.startsWith('std') || !bytes.subarray(0, SNIFFED_BYTES).includes(0) ? bytes.toString() : null;
  if (text === null) return { type: 'binary' };
  return { type: 'text', ...shorten(text, extent), ...(!whole && { tail: '', cut: true }) };
}

async function partOf(named: Named, extent: Extent, read: Reader | null): Promise<Part> {
  const { name, payload } = named;
  const sizeBytes = payloadSize(payload);
  const bytes =
    payload instanceof Uint8Array
      ? Buffer.from(payload.buffer, payload.byteOffset, payload.length)
      : read && (await beginningOf(read(payload), READ_BYTES_MAX));
  const content = bytes ? contentOf(named, bytes, extent) : ({ type: 'unread' } as const);
  return { name, sizeBytes, writtenBytes: named.writtenBytes ?? sizeBytes, content };
}

function factsOf({ action, result, error, caller, atMs }: StepRow): [string, string][] {
  const { kind, command, path, ...settings } = settingsOf(action);
  const facts: Record<string, unknown> = {
    started: new Date(atMs).toISOString(),
    worker: caller,
    ...settings,
  };
  if (result?.kind === 'command') {
    facts['CPU time'] = showSpan(result.cpuMs);
    facts['waited for a core'] = showSpan(result.cpuWaitMs);
    if (result.shellEnded) facts.shell = 'ended during this step';
  }
  if (result?.kind === 'image') facts.image = result.image;
  if (error) facts.blame = error.blame;
  return Object.entries(facts).map(([name, value]) => [
    name,
    typeof value === 'string' ? value : showValue(value),
  ]);
}

export function noteViewOf(note: NoteRow, { calls }: Timeline): NoteView {
  const call = note.key === undefined ? null : calls.get(note.key);
  if (!call) return note;
  const at = decisiveRun(call.outcome);
  const run = call.outcome.runs[at];
  const { stdout, stderr } = run ?? call.outcome.compile ?? {};
  const input = (call.program.inputs as Record<'stdin' | 'expected', Payload | null>[])[at];
  const parts = { stdin: input?.stdin, stdout, stderr, expected: run?.matched === false && input?.expected };
  const texts = Object.entries(parts).flatMap(([name, bytes]): [string, string][] => {
    if (!(bytes instanceof Uint8Array) || bytes.length === 0) return [];
    const { head, tail, cut } = shorten(new TextDecoder().decode(bytes), PREVIEW);
    return [[name, cut ? `${head}\n…\n${tail}` : head]];
  });
  return { ...note, texts };
}

/** Without `read`, blobs are left unread. `writing` is the end of a running command's output. */
export async function viewOf(
  step: StepRow,
  extent: Extent,
  read: Reader | null,
  writing: Buffer | null = null,
): Promise<StepView> {
  const lines = writing && shorten(writing.toString(), extent);
  const { head, tail, cut } = shorten(step.title, extent);
  return {
    type: 'step',
    number: step.number,
    kind: step.action.kind,
    title: cut ? `${head}\n…\n${tail}` : head,
    atMs: step.atMs,
    durationMs: durationOf(step),
    running: step.outcome === null,
    end: endOf(step),
    writing: lines && (lines.cut ? lines.tail : lines.head),
    error: step.error?.message ?? null,
    parts: await Promise.all(payloadsOf(step).map((named) => partOf(named, extent, read))),
    children: step.result?.kind === 'children' ? step.result.children : [],
    facts: extent === FULL ? factsOf(step) : [],
  };
}
