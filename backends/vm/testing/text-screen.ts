// Reads a screenshot of VGA text mode: 80 by 25 cells of 9 by 16 pixels.
import { PNG } from 'pngjs';

const [CELL_WIDTH, CELL_HEIGHT] = [9, 16];
/** The cursor blinks in the last lines of its cell, so those do not keep it from being blank. */
const GLYPH_HEIGHT = 13;

/** Each row's cells, as a text of their pixels. A blank cell is "", and those at the end of a row are left out. */
export function cellsOf(screenshot: Uint8Array): string[][] {
  const { width, height, data } = PNG.sync.read(Buffer.from(screenshot));
  const cell = (row: number, column: number): string => {
    let pixels = '';
    for (let y = row * CELL_HEIGHT; y < (row + 1) * CELL_HEIGHT; y++) {
      for (let x = column * CELL_WIDTH; x < (column + 1) * CELL_WIDTH; x++)
        pixels += data[(y * width + x) * 4] ? '#' : '.';
    }
    return pixels.slice(0, GLYPH_HEIGHT * CELL_WIDTH).includes('#') ? pixels : '';
  };
  return Array.from({ length: height / CELL_HEIGHT }, (_, row) => {
    const cells = Array.from({ length: width / CELL_WIDTH }, (_, column) => cell(row, column));
    return cells.slice(0, cells.findLastIndex(Boolean) + 1);
  });
}

/** Each row, with the glyphs that make up `known` as their characters, and any other as "?". */
export function readScreen(
  screenshot: Uint8Array,
  known: { cells: readonly string[]; text: string },
): string[] {
  const characters = new Map(known.cells.map((glyph, index) => [glyph, known.text[index]]));
  return cellsOf(screenshot).map((row) =>
    row.map((glyph) => (glyph ? (characters.get(glyph) ?? '?') : ' ')).join(''),
  );
}
