// The text under a step's line. Each row of it has a bar in front, so none can pass for a line of ours.
import { counted } from '../../cli/print.js';
import { showSize } from '../../cli/values.js';
import { Pen, splitLines } from './output-lines.js';
import { dim, STYLE, TONES, wrap, type Line, type Span } from './screen.js';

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
  return wrap(line, columns - 2).map((row) => [bar, ...row]);
}

export function textBlock(text: string, bar: Span, { columns, full }: Layout): Line[] {
  const lines = splitLines(text);
  const rowsOf = (some: readonly string[]): Line[] => {
    const pen = new Pen();
    return some.flatMap((line) => barred(pen.line(line), bar, columns));
  };
  if (full) return rowsOf(lines);
  const reach = (HEAD_ROWS + TAIL_ROWS) * columns * CHARACTERS_PER_COLUMN;
  if (text.length <= reach) {
    const rows = rowsOf(lines);
    if (rows.length <= HEAD_ROWS + TAIL_ROWS + 2) return rows;
  }
  const head = rowsOf(lines.slice(0, HEAD_ROWS).map((line) => line.slice(0, reach)));
  const tail = rowsOf(lines.slice(-TAIL_ROWS).map((line) => line.slice(-reach)));
  const size = `${counted(lines.length, 'line')}, ${showSize(Buffer.byteLength(text))}`;
  return [...head.slice(0, HEAD_ROWS), remark(`shortened from ${size}`), ...tail.slice(-TAIL_ROWS)];
}

/** As git and grep decide it. */
export function isBinary(data: Buffer): boolean {
  return data.subarray(0, 8000).includes(0);
}

export function bytesBlock(data: Buffer, bar: Span, layout: Layout): Line[] {
  if (isBinary(data) && !layout.full) return [remark(`${showSize(data.length)} of binary data`)];
  return textBlock(data.toString(), bar, layout);
}
