// One step: a line for what was asked and how it ended, and under it what went in and came out.
import { isUtf8 } from 'node:buffer';
import { payloadSize, type Payload } from '../../../actors/protocol/fields.js';
import { LIMITS } from '../../../actors/protocol/limits.js';
import type { CommandEnd, FileEntry } from '../../../actors/protocol/results.js';
import type { SerialPiece } from '../../../actors/protocol/screen.js';
import { showSize } from '../../cli/values.js';
import { inputsOf, settingsOf } from '../align.js';
import { chatReplyText } from '../chat-reply.js';
import { valueOf, type ReadBytes } from '../payload-bytes.js';
import { durationOf, endOf, showFields, showSpan, showValue } from '../timeline-words.js';
import type { StepRow } from '../timeline.js';
import { BARS, bytesBlock, ends, isBinary, remark, textBlock, type Layout } from './blocks.js';
import { expandTabs } from './output-lines.js';
import {
  chain,
  dim,
  spaces,
  STYLE,
  TONES,
  widthOf,
  wrap,
  wrapWords,
  type Line,
  type Lines,
  type Span,
} from './screen.js';

const TITLE_ROWS = 8;
/** Of a file that was read, when shortening. */
const FILE_BYTES = 1024 * 1024;
/** Outcomes stay near their commands on a very wide screen. */
const HEAD_COLUMNS_MAX = 110;

function prompt({ action: { kind } }: StepRow): Span {
  if (kind === 'shell') return dim('$ ');
  return { text: `${kind} `, style: kind === 'remember' ? STYLE.value : STYLE.dim };
}

export function outcomeSpans(step: StepRow): Line {
  const { text, tone } = endOf(step);
  const durationMs = durationOf(step);
  const time = dim((durationMs === null ? '' : showSpan(durationMs)).padStart(7));
  if (step.outcome !== 'done') return [{ text, style: TONES[tone] }, time];
  if (step.action.kind === 'remember') return [];
  const data =
    step.result?.kind === 'data' && step.action.kind === 'read' ? step.result.data : inputsOf(step)[0];
  return [dim(data ? showSize(payloadSize(data)) : ''), time];
}

/** A command's own colour sequences are spelt out, since they are part of what was run. */
export function headLines(step: StepRow, { columns, full }: Layout, outcome = outcomeSpans(step)): Line[] {
  const lead = prompt(step);
  const right = Math.min(columns, HEAD_COLUMNS_MAX);
  const room = Math.max(10, right - widthOf([lead]) - widthOf(outcome) - 2);
  const style = 'command' in step.action ? STYLE.bold : undefined;
  const title = step.title.replace(/\n+$/, '');
  const rows = (full ? title : title.slice(0, 2 * TITLE_ROWS * room))
    .split('\n')
    .flatMap((line) => wrapWords([{ text: expandTabs(line), style }], room));
  const first = [lead, ...(rows[0] ?? [])];
  const more = rows.slice(1, full ? undefined : TITLE_ROWS);
  return [
    [...first, spaces(right - widthOf(first) - widthOf(outcome)), ...outcome],
    ...more.map((row) => [dim('>'.padEnd(widthOf([lead]))), ...row]),
    ...(more.length < rows.length - 1
      ? [remark(`shortened from ${showSize(Buffer.byteLength(title))}`)]
      : []),
  ];
}

async function streamLines(
  end: CommandEnd<Payload>,
  stream: 'stdout' | 'stderr',
  layout: Layout,
  read: ReadBytes,
): Promise<Lines> {
  const data = await read(end[stream]);
  const droppedBytes = end[`${stream}SizeBytes`] - data.length;
  if (!end.truncated || droppedBytes <= 0) return bytesBlock(data, BARS[stream], layout);
  const middle = Math.ceil(data.length / 2);
  const [head, tail] = [data.subarray(0, middle), data.subarray(middle)];
  const dropped = droppedLine(droppedBytes);
  if (layout.full || isBinary(data)) {
    return chain(bytesBlock(head, BARS[stream], layout), [dropped], bytesBlock(tail, BARS[stream], layout));
  }
  const between = [...dropped, dim(`, of ${showSize(end[`${stream}SizeBytes`])}`)];
  return ends(head.toString(), between, tail.toString(), BARS[stream], layout.columns);
}

export async function outputLines(end: CommandEnd<Payload>, layout: Layout, read: ReadBytes): Promise<Lines> {
  return chain(
    await streamLines(end, 'stdout', layout, read),
    await streamLines(end, 'stderr', layout, read),
  );
}

export function droppedLine(sizeBytes: number): Line {
  return [{ text: `⋮ ${showSize(sizeBytes)} dropped by the output limit`, style: TONES.warning }];
}

async function fileLines(data: Payload, bar: Span, layout: Layout, read: ReadBytes): Promise<Lines> {
  const kept = await read(data, layout.full ? LIMITS.outputBytes : FILE_BYTES);
  const unreadBytes = payloadSize(data) - kept.length;
  return chain(
    bytesBlock(kept, bar, layout),
    unreadBytes > 0 ? [remark(`and ${showSize(unreadBytes)} more`)] : [],
  );
}

function plain(value: unknown): string {
  const isText = value instanceof Uint8Array && isUtf8(value) && !value.includes(0);
  if (isText) return Buffer.from(value).toString();
  return typeof value === 'string' && value !== '' ? value : showValue(value);
}

/** A value as people read it: text as it is, a map one field a line, a listing as `ls` has it. */
export function valueText({ action }: StepRow, value: unknown, full = false): string {
  if (action.kind === 'list') {
    return (value as FileEntry[])
      .map(({ name, type }) => `${name}${type === 'directory' ? '/' : ''}`)
      .join('\n');
  }
  if (action.kind === 'serial') {
    const { data } = value as SerialPiece;
    return Buffer.from(data).toString();
  }
  const isMap =
    typeof value === 'object' && value !== null && Object.getPrototypeOf(value) === Object.prototype;
  const fields = isMap ? Object.entries(value) : [];
  if (fields.length === 0) return plain(value);
  const reply = chatReplyText(value);
  if (reply !== null && !full) return reply;
  const lines = fields.map(([key, field]) => `${key}: ${plain(field).replaceAll('\n', '\n  ')}`);
  return (reply === null ? lines : [reply, ...lines]).join('\n');
}

export async function resultLines(step: StepRow, layout: Layout, read: ReadBytes): Promise<Lines> {
  const { result, action } = step;
  if (!result || result.kind === 'none') return [];
  switch (result.kind) {
    case 'command':
      return outputLines(result, layout, read);
    case 'data': {
      if (action.kind === 'screenshot')
        return [remark(`a picture of ${showSize(payloadSize(result.data))}: see "rollbox ui"`)];
      const value = await valueOf(step, read);
      if (value === undefined) return fileLines(result.data, BARS.stdout, layout, read);
      const missed = action.kind === 'serial' && action.until != null && !(value as SerialPiece).found;
      return chain(
        textBlock(
          valueText(step, value, layout.full),
          action.kind === 'remember' ? BARS.value : BARS.stdout,
          layout,
        ),
        missed ? sentence('The awaited text did not come.', TONES.warning, layout.columns) : [],
      );
    }
    case 'image':
      return textBlock(result.image, BARS.stdout, layout);
    case 'children':
      return textBlock(result.children.map(({ name }) => name).join('\n'), BARS.stdout, layout);
    default:
      return textBlock(showFields(result), BARS.stdout, layout);
  }
}

function sentence(text: string, style: string, columns: number): Line[] {
  return wrapWords([{ text, style }], columns - 2).map((row) => [{ text: '! ', style }, ...row]);
}

/** A written file's content is shown only in full: most are a task's set-up. */
export async function inputLines(step: StepRow, layout: Layout, read: ReadBytes): Promise<Lines> {
  const [input] = inputsOf(step);
  if (!input || (step.action.kind === 'write' && !layout.full)) return [];
  return fileLines(input, BARS.input, layout, read);
}

export function closingLines(step: StepRow, { columns }: Layout): Line[] {
  const { error, result, cutShort } = step;
  if (error && !cutShort) return sentence(error.message, TONES[endOf(step).tone], columns);
  if (result?.kind !== 'command' || !result.shellEnded) return [];
  return sentence('The shell ended. The next step gets a new one.', TONES.warning, columns);
}

/** Who asked for it, with what settings, and what it cost. */
export function detailLines(step: StepRow, { columns }: Layout): Line[] {
  const { id, caller, result } = step;
  const cost = result?.kind === 'command' && {
    cpu: showSpan(result.cpuMs),
    cpuWait: showSpan(result.cpuWaitMs),
  };
  const settings = { ...settingsOf(step.action), kind: null, command: null, path: null };
  const fields = showFields({ id, caller, at: new Date(step.atMs).toISOString(), ...settings, ...cost });
  return wrapWords([dim(fields)], columns - 2).flatMap((row) => wrap([dim('· '), ...row], columns));
}

export async function stepLines(step: StepRow, layout: Layout, read: ReadBytes): Promise<Lines> {
  return chain(
    headLines(step, layout),
    await inputLines(step, layout, read),
    await resultLines(step, layout, read),
    closingLines(step, layout),
  );
}
