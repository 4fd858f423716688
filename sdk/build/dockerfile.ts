// Splits a Dockerfile into instructions, and refuses those that cannot be built here. Nothing is expanded yet.
import { DockerfileParser } from 'dockerfile-ast';
import { BUILD_LIMITS } from './limits.js';
import { locatedAt, Refusal } from './refusal.js';
import { splitWords } from './words.js';

export interface Heredoc {
  /** The word that opens it, as in `<<-"EOF"`. */
  readonly opener: string;
  readonly name: string;
  /** As written, with its last newline. */
  readonly body: string;
}

export interface Instruction {
  /** As in "Dockerfile:3". */
  readonly place: string;
  readonly keyword: string;
  /** On one line, for people. */
  readonly text: string;
  readonly flags: ReadonlyMap<string, string>;
  /** What follows the flags, with its lines joined. */
  readonly rest: string;
  readonly heredocs: readonly Heredoc[];
}

export interface Dockerfile {
  readonly escape: string;
  /** Exactly one is a FROM, and only ARGs come before it. */
  readonly instructions: readonly Instruction[];
}

export const WITHOUT_EFFECT = [
  ...['CMD', 'ENTRYPOINT', 'EXPOSE', 'HEALTHCHECK', 'LABEL', 'MAINTAINER', 'ONBUILD', 'STOPSIGNAL', 'VOLUME'],
];
const COPY_FLAGS = ['chown', 'chmod', 'link'];
const FLAGS = new Map([
  ...['ARG', 'ENV', 'SHELL', 'USER', 'WORKDIR'].map((keyword): [string, string[]] => [keyword, []]),
  ['FROM', ['platform']],
  ['RUN', ['network']],
  ['COPY', COPY_FLAGS],
  ['ADD', COPY_FLAGS],
]);
const ELSEWHERE = 'Build it with Docker or Podman, then use "rollbox image import".';
const OPENER = /^\d*<<-?\s*([^<]+)$/;

/** The exec form of RUN, COPY, ADD and SHELL. As in Docker, anything else is the shell form. */
export function jsonWords(rest: string): string[] | null {
  try {
    const value: unknown = JSON.parse(rest);
    return Array.isArray(value) && value.every((word) => typeof word === 'string') ? value : null;
  } catch {
    return null;
  }
}

function joinLines(lines: readonly string[], escape: string): string {
  const continuation = escape === '\\' ? /\\[ \t]*$/ : /`[ \t]*$/;
  const kept = lines.filter((line, index) => index === 0 || !/^\s*(#|$)/.test(line));
  return kept.map((line) => line.replace(continuation, '')).join('');
}

function takeFlags(keyword: string, text: string, escape: string): [Map<string, string>, string] {
  const flags = new Map<string, string>();
  const allowed = FLAGS.get(keyword);
  if (WITHOUT_EFFECT.includes(keyword)) return [flags, text];
  if (!allowed) {
    throw new Refusal(
      `${keyword.slice(0, 40)} is not an instruction. Does the line above lack a final ${escape}?`,
    );
  }
  let rest = text;
  while (rest.startsWith('--')) {
    const [word = ''] = splitWords(rest, escape);
    const [, name = '', value = ''] = /^--([^=]*)=?(.*)$/s.exec(word) ?? [];
    if (!allowed.includes(name) || (name === 'network' && !['none', 'default'].includes(value))) {
      const move = value.includes('type=secret') ? 'Pass secrets as variables, with --secret.' : ELSEWHERE;
      throw new Refusal(`${keyword} ${word} is not supported. ${move}`, 'unsupported');
    }
    flags.set(name, value);
    rest = rest.slice(word.length).trimStart();
  }
  if (rest === '') throw new Refusal(`${keyword} needs an argument.`);
  return [flags, rest];
}

/** An instruction's words. A heredoc's opener is one word, even as `<< EOF`. */
export function wordsOf(rest: string, escape: string): string[] {
  const words: string[] = [];
  let openSums = 0;
  for (const word of splitWords(rest, escape)) {
    // Within $(( )), "<<" is a shift.
    if (openSums > 0 || /^\d*<<-?$/.test(words.at(-1) ?? '')) words.push(`${words.pop()} ${word}`);
    else words.push(word);
    if (!/['"]/.test(word))
      openSums = Math.max(0, openSums + word.split('((').length - word.split('))').length);
  }
  return words;
}

/** Takes the bodies off the start of `lines`. */
function takeHeredocs(rest: string, lines: string[]): Heredoc[] {
  return wordsOf(rest, '\\').flatMap((opener) => {
    const name = OPENER.exec(opener)?.[1]?.replace(/['"\\]/g, '');
    if (!name) return [];
    const end = lines.findIndex(
      (line) => (opener.includes('<<-') ? line.replace(/^\t+/, '') : line) === name,
    );
    if (end < 0) {
      const hint = lines.some((line) => line.trim() === name)
        ? ` Remove the white space around ${name}.`
        : '';
      throw new Refusal(`The heredoc ${opener} has no line that is just ${name} to end it.${hint}`);
    }
    const body = lines.splice(0, end + 1).slice(0, -1);
    return [{ opener, name, body: body.map((line) => `${line}\n`).join('') }];
  });
}

function checkOrder(keyword: string, earlier: readonly Instruction[]): void {
  const hasBase = earlier.some((instruction) => instruction.keyword === 'FROM');
  if (hasBase && keyword === 'FROM') {
    throw new Refusal(
      `A second FROM makes a multi-stage build, which is not supported. ${ELSEWHERE}`,
      'unsupported',
    );
  }
  if (!hasBase && keyword !== 'FROM' && keyword !== 'ARG')
    throw new Refusal('Only ARG may come before FROM.');
  if (earlier.length >= BUILD_LIMITS.steps) {
    throw new Refusal(`A Dockerfile may have at most ${BUILD_LIMITS.steps} instructions.`);
  }
}

/**
 * The line ranges of the instructions. The parser takes any word that begins with "<<" for a heredoc, even between
 * quotes, so it is shown none. What it makes of a heredoc's body is not used.
 */
function* rangesOf(lines: readonly string[], escape: string): Generator<[first: number, last: number]> {
  const text = `# escape=${escape}\n\n${lines.join('\n').replaceAll('<<', '__')}`;
  for (const instruction of DockerfileParser.parse(text).getInstructions()) {
    const { start, end } = instruction.getRange();
    yield [start.line - 2, end.line - 2];
  }
}

function escapeOf(lines: readonly string[], file: string): string {
  const head = lines.slice(
    0,
    Math.max(
      0,
      lines.findIndex((line) => !/^\s*#/.test(line)),
    ),
  );
  const directives = DockerfileParser.parse(`${head.join('\n')}\n`).getDirectives();
  const index = directives.findIndex((directive) => directive.getName().toLowerCase() === 'escape');
  const escape = directives[index]?.getValue() ?? '\\';
  if (escape === '\\' || escape === '`') return escape;
  throw locatedAt(`${file}:${index + 1}`, new Refusal('The escape character must be \\ or `.'));
}

export function parseDockerfile(source: string, file: string): Dockerfile {
  const lines = source.replace(/^\uFEFF/, '').split(/\r\n?|\n/);
  const escape = escapeOf(lines, file);
  const instructions: Instruction[] = [];

  /** Reads until a heredoc has ended, and gives the line to go on from. */
  function readFrom(offset: number): number {
    for (const [first, last] of rangesOf(lines.slice(offset), escape)) {
      const place = `${file}:${offset + first + 1}`;
      try {
        const joined = joinLines(lines.slice(offset + first, offset + last + 1), escape).trim();
        const [, word = '', tail = ''] = /^(\S*)\s*(.*)$/s.exec(joined) ?? [];
        const keyword = word.toUpperCase();
        const [flags, rest] = takeFlags(keyword, tail, escape);
        checkOrder(keyword, instructions);
        const after = lines.slice(offset + last + 1);
        const mayHaveHeredocs = ['RUN', 'COPY', 'ADD', 'ONBUILD'].includes(keyword) && !jsonWords(rest);
        const heredocs = mayHaveHeredocs ? takeHeredocs(rest, after) : [];
        const text = `${keyword} ${tail.replace(/\s+/g, ' ')}`;
        instructions.push({ place, keyword, text, flags, rest, heredocs });
        if (heredocs.length > 0) return lines.length - after.length;
      } catch (error) {
        throw locatedAt(place, error);
      }
    }
    return lines.length;
  }

  for (let offset = 0; offset < lines.length;) offset = readFrom(offset);
  if (instructions.some(({ keyword }) => keyword === 'FROM')) return { escape, instructions };
  throw locatedAt(file, new Refusal('It has no FROM. Begin it with one such as "FROM base".'));
}
