// The wildcards of COPY, of ignore files and of `${name%pattern}`. They are Go's: no braces, and dots are not special.
import { Refusal } from './refusal.js';

const PIECE = /\*\*\/|\*\*|\\[^]|\[(?:\\[^]|[^\]\\])+\]|[^]/gu;

const literal = (character: string): string => `\\u{${character.codePointAt(0)?.toString(16)}}`;
const unescaped = (piece: string): string => (piece.length > 1 ? piece.replace(/^\\/, '') : piece);

function classSource(piece: string): string {
  const negated = piece[1] === '^';
  const members = piece.slice(negated ? 2 : 1, -1).match(/\\[^]|[^]/gu) ?? [];
  const sources = members.map((member) => (member === '-' ? member : literal(unescaped(member))));
  return `[${negated ? '^/' : ''}${sources.join('')}]`;
}

export const hasWildcard = (pattern: string): boolean => /[*?[]/.test(pattern);

/** Matches a whole path. Only `**` crosses a slash. */
export function pathPattern(pattern: string): RegExp {
  const malformed = new Refusal(`The pattern ${JSON.stringify(pattern)} is malformed. Write a "[" as "[[]".`);
  const source = pattern.replace(PIECE, (piece) => {
    if (piece === '**/') return '(?:.*/)?';
    if (piece === '**') return '.*';
    if (piece === '*') return '[^/]*';
    if (piece === '?') return '[^/]';
    if (piece === '[') throw malformed;
    return piece.startsWith('[') ? classSource(piece) : literal(unescaped(piece));
  });
  try {
    return new RegExp(`^${source}$`, 'su');
  } catch {
    throw malformed;
  }
}

/** The source of an expression for part of a variable's value. */
export function textPattern(pattern: string, greedy: boolean): string {
  return pattern.replace(/\\[^]|[^]/gu, (piece) => {
    if (piece === '*') return greedy ? '.*' : '.*?';
    return piece === '?' ? '.' : literal(unescaped(piece));
  });
}
