// Quotes, escapes and variables in an instruction's words, as Docker reads them.
import { LIMITS } from '../../actors/protocol/limits.js';
import { BUILD_LIMITS } from './limits.js';
import { textPattern } from './pattern.js';
import { Refusal } from './refusal.js';

export type Variables = ReadonlyMap<string, string>;

const NAME = /\d+|[\p{L}_][\p{L}\d_]*/uy;
const OPERATOR = /:?[-+?]|##?|%%?|\/\/?/y;

/** Splits at white space outside quotes and `${}`. The words keep their quotes and escapes. */
export function splitWords(text: string, escape: string): string[] {
  const escaped = `${escape === '\\' ? '\\\\' : escape}[^]`;
  const piece = `${escaped}|"(?:${escaped}|[^"${escape.repeat(2)}])*"|'[^']*'|\\$\\{[^}]*\\}|\\S`;
  return text.match(new RegExp(`(?:${piece})+`, 'g')) ?? [];
}

function trimmed(value: string, operator: string, pattern: string): string {
  const longest = operator.length === 2;
  if (operator.startsWith('#'))
    return value.replace(new RegExp(`^${textPattern(pattern, longest)}`, 'su'), '');
  return (
    new RegExp(`^(${longest ? '.*?' : '.*'})${textPattern(pattern, true)}$`, 'su').exec(value)?.[1] ?? value
  );
}

class Expansion {
  #at = 0;
  #depth = 0;

  constructor(
    private readonly text: string,
    private readonly variables: Variables,
    private readonly escape: string,
    /** In a heredoc quotes are ordinary characters, and only "$" and "\" can be escaped. */
    private readonly isHeredoc: boolean,
  ) {}

  /** Reads past `end`, or to the end of the text if that is null. A pattern keeps its escapes. */
  until(end: string | null, isPattern = false): string {
    let result = '';
    for (let next; (next = this.text[this.#at++] ?? null) !== end;) {
      if (next === null) throw new Refusal(`A closing ${end} is missing in ${this.text.slice(0, 200)}`);
      if (next === '$') result += this.#variable();
      else if (next === this.escape) result += (isPattern ? '\\' : '') + this.#escaped(end);
      else if (this.isHeredoc || end === '"') result += next;
      else if (next === '"') result += this.until('"');
      else result += next === "'" ? this.#singleQuoted() : next;
      if (result.length > BUILD_LIMITS.textBytes + LIMITS.envBytes)
        throw new Refusal('It expands to over 1 MiB.');
    }
    return result;
  }

  #escaped(end: string | null): string {
    const next = this.text[this.#at] ?? '';
    const special = this.isHeredoc ? ['$', this.escape] : end === '"' ? ['$', '"', this.escape] : [next];
    if (!special.includes(next)) return this.escape;
    this.#at += next.length;
    return next;
  }

  #singleQuoted(): string {
    const start = this.#at;
    this.#at = this.text.indexOf("'", start) + 1;
    if (this.#at === 0) throw new Refusal(`A closing ' is missing in ${this.text.slice(0, 200)}`);
    return this.text.slice(start, this.#at - 1);
  }

  #take(expression: RegExp): string | null {
    expression.lastIndex = this.#at;
    const found = expression.exec(this.text)?.[0] ?? null;
    this.#at += found?.length ?? 0;
    return found;
  }

  #variable(): string {
    const braced = this.#take(/\{/y) !== null;
    const name = this.#take(NAME);
    if (!braced) return name === null ? '$' : (this.variables.get(name) ?? '');
    if (name !== null && this.#take(/\}/y)) return this.variables.get(name) ?? '';
    const operator = this.#take(OPERATOR);
    if (name === null || operator === null) {
      throw new Refusal(`Cannot expand ${this.text.slice(0, 200)}. Write \${name} or \${name:-default}.`);
    }
    if (++this.#depth > BUILD_LIMITS.nesting)
      throw new Refusal(`Variables nest over ${BUILD_LIMITS.nesting} deep.`);
    const result = this.#modified(name, operator);
    this.#depth--;
    return result;
  }

  #modified(name: string, operator: string): string {
    const value = this.variables.get(name);
    if (/[#%]/.test(operator)) return trimmed(value ?? '', operator, this.until('}', true));
    if (operator.startsWith('/')) {
      const pattern = new RegExp(textPattern(this.until('/', true), true), operator === '/' ? 'su' : 'gsu');
      const replacement = this.until('}');
      return (value ?? '').replace(pattern, () => replacement);
    }
    const word = this.until('}');
    const isSet = value !== undefined && !(operator.startsWith(':') && value === '');
    if (operator.endsWith('+')) return isSet ? word : '';
    if (isSet) return value;
    if (operator.endsWith('-')) return word;
    throw new Refusal(`${name} has no value${word && `: ${word}`}.`);
  }
}

export function expand(word: string, variables: Variables, escape: string): string {
  return new Expansion(word, variables, escape, false).until(null);
}

export function expandHeredoc(text: string, variables: Variables): string {
  return new Expansion(text, variables, '\\', true).until(null);
}
