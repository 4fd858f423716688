// Data goes to stdout, and everything else to stderr.

/** Controls, which a terminal would obey, and the marks that reorder or break a line. */
const UNSAFE = /[\p{Control}\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]/gu;

function escaped(character: string): string {
  return `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`;
}

/** For text that a sandbox or another user chose. */
export function safe(text: string): string {
  return text.replace(UNSAFE, escaped);
}

function safeLines(text: string): string {
  return text.split('\n').map(safe).join('\n');
}

export function say(message: string): void {
  process.stderr.write(`${safeLines(message)}\n`);
}

export function print(text: string): void {
  process.stdout.write(`${safeLines(text)}\n`);
}

/** The escapes that `print` adds are JSON's own, so the value is unchanged. */
export function printJson(value: unknown): void {
  print(JSON.stringify(value, null, 2));
}

export function table(head: readonly string[], rows: readonly (readonly (string | number)[])[]): string {
  const cells = [head, ...rows].map((row) => row.map((cell) => safe(String(cell))));
  const widths = head.map((_, at) => cells.reduce((most, row) => Math.max(most, row[at]?.length ?? 0), 0));
  const line = (row: string[]): string => row.map((cell, at) => cell.padEnd(widths[at] ?? 0)).join('  ');
  return cells.map((row) => line(row).trimEnd()).join('\n');
}

export function counted(count: number, one: string, many = `${one}s`): string {
  return `${count} ${count === 1 ? one : many}`;
}

/** A command's own bytes, unchanged. Resolves when they have left, or the reader has. */
export function write(to: NodeJS.WritableStream, data: Uint8Array): Promise<void> {
  return new Promise((resolve) => to.write(data, () => resolve()));
}
