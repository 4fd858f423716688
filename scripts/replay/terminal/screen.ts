// Lines of styled text, and the one place where they become bytes for a terminal.
import { eastAsianWidth } from 'get-east-asian-width';
import type { Tone } from '../timeline-words.js';

export interface Span {
  readonly text: string;
  /** The parameters of a Select Graphic Rendition sequence, as in "1;31". */
  readonly style?: string;
}
export type Line = readonly Span[];
/** Made as they are shown, since one output may have millions. Go through them only once. */
export type Lines = Iterable<Line>;

export function* chain(...parts: Lines[]): Lines {
  for (const part of parts) yield* part;
}

export const STYLE = { bold: '1', dim: '2', value: '36', removed: '31', added: '32' } as const;
export const TONES: Readonly<Record<Tone, string>> = {
  good: '32',
  bad: '31',
  warning: '33',
  platform: '1;35',
  plain: STYLE.dim,
};

const COLUMNS_MIN = 50;
const COLUMNS_WHEN_PIPED = 120;
const BATCH_CHARACTERS = 65_536;

/** What a terminal would obey, and what reorders, breaks or hides text. The two joiners are part of some scripts. */
const UNSAFE = /(?![\u200c\u200d])[\p{Control}\p{Format}\u2028\u2029]/gu;
const ZERO_WIDTH = /[\p{Nonspacing_Mark}\p{Enclosing_Mark}\u200c\u200d]/u;
const EMOJI_SELECTOR = 0xfe0f;
/** Most text is this, and needs no look at each character. */
const PRINTABLE_ASCII = /^[ -~]*$/;

function visible(text: string): string {
  if (PRINTABLE_ASCII.test(text)) return text;
  return text.replace(UNSAFE, (character) => {
    const code = character.codePointAt(0) as number;
    return code < 0x100 ? `\\x${code.toString(16).padStart(2, '0')}` : `\\u{${code.toString(16)}}`;
  });
}

function columnsOf(character: string): number {
  const code = character.codePointAt(0) as number;
  // The selector may widen the character before it.
  if (code < 0x300 || code === EMOJI_SELECTOR) return 1;
  return ZERO_WIDTH.test(character) ? 0 : eastAsianWidth(code);
}

export function widthOf(line: Line): number {
  let width = 0;
  for (const { text } of line) {
    if (PRINTABLE_ASCII.test(text)) width += text.length;
    else for (const character of visible(text)) width += columnsOf(character);
  }
  return width;
}

/** Breaks a line into rows of at most `columns`. A terminal must never do that for us: it would leave no margin. */
export function wrap(line: Line, columns: number): Line[] {
  if (widthOf(line) <= columns) return [line];
  const rows: Span[][] = [[]];
  let used = 0;
  for (const { text, style } of line) {
    let piece = '';
    for (const character of visible(text)) {
      const width = columnsOf(character);
      if (used + width > columns && used > 0) {
        rows.at(-1)?.push({ text: piece, style });
        rows.push([]);
        [piece, used] = ['', 0];
      }
      piece += character;
      used += width;
    }
    rows.at(-1)?.push({ text: piece, style });
  }
  return rows;
}

/** Like `wrap`, but between words where it can. */
export function wrapWords(line: Line, columns: number): Line[] {
  if (widthOf(line) <= columns) return [line];
  const rows: Line[] = [];
  let row: Line = [];
  for (const { text, style } of line) {
    for (const word of text.split(/(?<= )/)) {
      const width = widthOf([{ text: word.trimEnd() }]);
      if (width <= columns && widthOf(row) + width > columns) {
        rows.push(row);
        row = [];
      }
      const broken = wrap([...row, { text: word.replace(/ $/, ''), style }], columns);
      row = broken.pop() as Line;
      for (const full of broken) rows.push(full);
      if (word.endsWith(' ') && widthOf(row) < columns) row = [...row, { text: ' ', style }];
    }
  }
  return [...rows, row];
}

export function spaces(count: number): Span {
  return { text: ' '.repeat(Math.max(0, count)) };
}

export const dim = (text: string): Span => ({ text, style: STYLE.dim });
export const bold = (text: string): Span => ({ text, style: STYLE.bold });

type Output = NodeJS.WritableStream & { readonly isTTY?: boolean; readonly columns?: number };

export class Screen {
  /** The reader has left, as `head` does. */
  closed = false;
  readonly #coloured: boolean;

  constructor(
    private readonly output: Output = process.stdout,
    private readonly env: NodeJS.ProcessEnv = process.env,
  ) {
    this.#coloured = output.isTTY === true && !env.NO_COLOR && env.TERM !== 'dumb';
  }

  get columns(): number {
    const { isTTY, columns } = this.output;
    return Math.max(
      COLUMNS_MIN,
      (isTTY && columns) || Math.floor(Number(this.env.COLUMNS)) || COLUMNS_WHEN_PIPED,
    );
  }

  /** Resolves when the lines have left, so that a slow reader holds the writer back. */
  async show(lines: Lines): Promise<void> {
    let batch = '';
    for (const line of lines) {
      batch += `${this.#paint(line)}\n`;
      if (batch.length < BATCH_CHARACTERS) continue;
      await this.write(batch);
      if (this.closed) return;
      batch = '';
    }
    await this.write(batch);
  }

  /** Only for text that is known to be harmless. */
  write(text: string): Promise<void> {
    if (this.closed || text === '') return Promise.resolve();
    return new Promise((resolve) => {
      this.output.write(text, (error) => {
        if (error) this.closed = true;
        resolve();
      });
    });
  }

  #paint(line: Line): string {
    const runs: { text: string; style?: string }[] = [];
    for (const { text, style } of line) {
      const last = runs.at(-1);
      if (last && last.style === style) last.text += text;
      else if (text) runs.push({ text, style });
    }
    const paint = ({ text, style }: Span): string =>
      this.#coloured && style ? `\x1b[${style}m${visible(text)}\x1b[0m` : visible(text);
    return runs.map(paint).join('').trimEnd();
  }
}
