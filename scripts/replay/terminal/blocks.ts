// The text under a step's line. Each row of it has a bar in front, so none can pass for a line of ours.
import { counted } from '../../cli/print.js';
import { showSize } from '../../cli/values.js';
import { Pen, splitLines } from './output-lines.js';
import { dim, STYLE, TONES, wrap, wrapWords, type Line, type Lines, type Span } from './screen.js';

export interface Layout {
  /** What is left of a row beside the margin. */
  readonly columns: number;
  /** Nothing is shortened. */
  readonly full: boolean;
}

export const BARS = {
  stdout: dim('│ '),
  stderr: { text: '┃ ', style: TONES.bad },
  input: dim('< '),
  value: { text: '┆ ', style: STYLE.value },
} as const satisfies Record<string, Span>;

/** The end of an output tells more than its start. */
const [HEAD_ROWS, TAIL_ROWS] = [4, 6];
/** How many characters a row is taken to hold at most, colour sequences included, when cutting a long line. */
const CHARACTERS_PER_COLUMN = 8;

export function remark(text: string): Line {
  return [dim(`⋮ ${text}`)];
}

export function barred(line: Line, bar: Span, columns: number): Line[] {
  // A remembered value is mostly a model's prose. Output is cut as a terminal would cut it.
  const rows = bar === BARS.value ? wrapWords(line, columns - 2) : wrap(line, columns - 2);
  return rows.map((row) => [bar, ...row]);
}

function* rowsOf(text: string, bar: Span, columns: number): Lines {
  const pen = new Pen();
  for (const line of splitLines(text)) yield* barred(pen.line(line), bar, columns);
}

/** The first rows of one text and the last of another, which may be the same. */
export function ends(start: string, between: Line, end: string, bar: Span, columns: number): Line[] {
  const reach = (rows: number): number => rows * columns * CHARACTERS_PER_COLUMN;
  const head = [...rowsOf(start.slice(0, reach(HEAD_ROWS)), bar, columns)].slice(0, HEAD_ROWS);
  const tail = [...rowsOf(end.slice(-reach(TAIL_ROWS)), bar, columns)].slice(-TAIL_ROWS);
  return [...head, between, ...tail];
}

export function textBlock(text: string, bar: Span, { columns, full }: Layout): Lines {
  if (full) return rowsOf(text, bar, columns);
  const rowsMax = HEAD_ROWS + TAIL_ROWS + 2;
  if (text.length <= rowsMax * columns * CHARACTERS_PER_COLUMN) {
    const rows = [...rowsOf(text, bar, columns)];
    if (rows.length <= rowsMax) return rows;
  }
  let count = text.endsWith('\n') ? 0 : 1;
  for (let at = text.indexOf('\n'); at >= 0; at = text.indexOf('\n', at + 1)) count++;
  const size = `${counted(count, 'line')}, ${showSize(Buffer.byteLength(text))}`;
  return ends(text, remark(`shortened from ${size}`), text, bar, columns);
}

/** As git and grep decide it. */
export function isBinary(data: Buffer): boolean {
  return data.subarray(0, 8000).includes(0);
}

export function bytesBlock(data: Buffer, bar: Span, layout: Layout): Lines {
  if (isBinary(data) && !layout.full) return [remark(`${showSize(data.length)} of binary data`)];
  return textBlock(data.toString(), bar, layout);
}
