// Turns a file's bytes into JSON values that know their lines.
import { isUtf8 } from 'node:buffer';
import { messageOf } from '../../../actors/protocol/errors.js';

export interface Problem {
  readonly line: number;
  readonly message: string;
}

export interface JsonRecord {
  readonly line: number;
  readonly value: unknown;
}

interface Piece {
  readonly line: number;
  readonly text: string;
}

/** JSON begins with an ASCII character, so UTF-16 shows in the first two bytes, with a byte order mark or not. */
function decode(bytes: Buffer): string | Problem {
  const little = bytes[0] === 0xff || bytes[1] === 0;
  const encoding = little ? 'utf-16le' : bytes[0] === 0xfe || bytes[0] === 0 ? 'utf-16be' : 'utf-8';
  try {
    return new TextDecoder(encoding, { fatal: true }).decode(bytes).replace(/\r\n?/g, '\n');
  } catch {
    const lines = encoding === 'utf-8' ? bytes.toString('latin1').split('\n') : [];
    const index = lines.findIndex((line) => !isUtf8(Buffer.from(line, 'latin1')));
    return { line: Math.max(index, 0) + 1, message: `this is not ${encoding} text. Save the file as UTF-8` };
  }
}

/** The strings, brackets, commas and colons of `text`, as [start, end). */
function* tokens(text: string): Generator<[number, number]> {
  const marks = /["{}[\],:]/g;
  for (let mark = marks.exec(text); mark; mark = marks.exec(text)) {
    let end = mark.index + 1;
    if (mark[0] === '"') {
      while (end < text.length && text[end] !== '"') end += text[end] === '\\' ? 2 : 1;
      marks.lastIndex = ++end;
    }
    yield [mark.index, end];
  }
}

/** Cuts after each outermost object and at each outermost comma. JSON.parse judges the pieces. */
function splitValues(text: string): Piece[] {
  const pieces: Piece[] = [];
  let [depth, from, line] = [0, 0, 1];
  const breaks = (part: string): number => part.split('\n').length - 1;
  const cut = (to: number, next: number): void => {
    const part = text.slice(from, to);
    pieces.push({ line: line + breaks(part.slice(0, part.length - part.trimStart().length)), text: part });
    [from, line] = [next, line + breaks(part)];
  };
  for (const [start, end] of tokens(text)) {
    const mark = text[start];
    if (mark === '{' || mark === '[') depth++;
    else if ((mark === '}' || mark === ']') && --depth === 0) cut(end, end);
    else if (mark === ',' && depth === 0) cut(start, end);
  }
  cut(text.length, text.length);
  return pieces;
}

/** A key of valid JSON that would be dropped without a word: a repeated one, or `__proto__`. */
function droppedKey(json: string): string | null {
  const scopes: Set<string>[] = [];
  let previous: [number, number] = [0, 0];
  for (const token of tokens(json)) {
    const mark = json[token[0]];
    if (mark === '{') scopes.push(new Set());
    else if (mark === '}') scopes.pop();
    else if (mark === ':') {
      const key = JSON.parse(json.slice(...previous)) as string;
      if (key === '__proto__') return 'the key "__proto__" is not allowed';
      if (scopes.at(-1)?.has(key)) return `${JSON.stringify(key)} is given twice. Keep one`;
      scopes.at(-1)?.add(key);
    }
    previous = token;
  }
  return null;
}

function split(text: string): Piece[] | Problem {
  if (/^\s*\[/.test(text)) {
    const whole = text.trimEnd();
    if (whole.endsWith(']')) return splitValues(whole.slice(0, -1).replace('[', ' '));
    return {
      line: whole.split('\n').length,
      message: 'the array has no closing "]". Is the file cut short?',
    };
  }
  if (/^\s*\{[ \t]*\n/.test(text)) return splitValues(text);
  return text.split('\n').map((line, index) => ({ line: index + 1, text: line }));
}

/** Reads JSON lines, one JSON array, or indented objects one after another as `jq` prints them. */
export function readRecords(bytes: Buffer): { records: JsonRecord[]; problems: Problem[] } {
  const text = decode(bytes);
  const pieces = typeof text === 'string' ? split(text) : text;
  if (!Array.isArray(pieces)) return { records: [], problems: [pieces] };

  const records: JsonRecord[] = [];
  const problems: Problem[] = [];
  for (const { line, text } of pieces) {
    // This also trims the byte order marks of files that were joined.
    const json = text.trim();
    if (json === '') continue;
    try {
      records.push({ line, value: JSON.parse(json) });
    } catch (error) {
      problems.push({ line, message: `this is not JSON (${messageOf(error)})` });
      continue;
    }
    const message = droppedKey(json);
    if (message) problems.push({ line, message });
  }
  return { records, problems };
}
