// What a sandbox wrote, as lines. Its text colours are kept; any other sequence is left for `visible` to spell out.
import type { Line, Span } from './screen.js';

const TAB_COLUMNS = 8;
/** A colour sequence, or the "erase to the end of the line" that grep and gcc send with each. */
// eslint-disable-next-line no-control-regex
const SEQUENCE = /\x1b\[([\d;]{0,64})m|\x1b\[0?K/g;

/** A carriage return begins a new line too, so that nothing is overwritten. */
export function* splitLines(text: string): Generator<string> {
  let from = 0;
  for (const { index, 0: end } of text.matchAll(/\r?\n|\r/g)) {
    yield text.slice(from, index);
    from = index + end.length;
  }
  if (from < text.length) yield text.slice(from);
}

export function expandTabs(text: string, fromColumn = 0): string {
  let added = fromColumn;
  return text.replace(/\t/g, (_, at: number) => {
    const width = TAB_COLUMNS - ((at + added) % TAB_COLUMNS);
    added += width - 1;
    return ' '.repeat(width);
  });
}

/** The colour of one stream, which lasts from line to line. Backgrounds, black and concealment could hide text. */
export class Pen {
  #bold = false;
  #colour = '';

  line(text: string): Line {
    const spans: Span[] = [];
    let [from, column] = [0, 0];
    const take = (to: number): void => {
      const piece = expandTabs(text.slice(from, to), column);
      const style = [this.#bold ? '1' : '', this.#colour].filter(Boolean).join(';');
      if (piece) spans.push({ text: piece, style: style || undefined });
      column += piece.length;
    };
    for (const match of text.matchAll(SEQUENCE)) {
      take(match.index);
      from = match.index + match[0].length;
      if (match[1] !== undefined) this.#select(match[1].split(';').map(Number));
    }
    take(text.length);
    return spans;
  }

  #select(codes: number[]): void {
    for (let code = codes.shift(); code !== undefined; code = codes.shift()) {
      if (code === 0 || code === 1 || code === 22) this.#bold = code === 1;
      if (code === 0 || code === 30 || code === 39) this.#colour = '';
      if ((code >= 31 && code <= 37) || (code >= 90 && code <= 97)) this.#colour = String(code);
      if (code !== 38 && code !== 48 && code !== 58) continue;
      const length = codes[0] === 5 ? 2 : 4;
      const colour = codes.splice(0, length);
      const whole = colour.length === length && [2, 5].includes(colour[0] as number);
      if (code === 38 && whole && colour.every((part) => part <= 255))
        this.#colour = `38;${colour.join(';')}`;
    }
  }
}
