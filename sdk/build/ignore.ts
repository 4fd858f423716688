// The rules of a .dockerignore. Unlike git's, they start at the top, and "!" reaches into an ignored folder.
import { posix } from 'node:path';
import { pathPattern } from './pattern.js';
import { locatedAt } from './refusal.js';

interface Rule {
  readonly pattern: RegExp;
  readonly keeps: boolean;
  /** Its leading names that have no wildcard. */
  readonly stem: string;
}

function ruleOf(line: string): Rule {
  const keeps = line.startsWith('!');
  const path = posix.normalize(line.slice(Number(keeps)).trim()).replace(/^\/|\/$/g, '');
  const stem = `${path}/`.replace(/[^/]*[*?[\\].*/s, '');
  return { pattern: pathPattern(path), keeps, stem };
}

/** Paths are relative to the context. */
export class IgnoreRules {
  readonly #rules: Rule[] = [];

  constructor(
    text: string,
    readonly file: string,
  ) {
    for (const [index, line] of text.split(/\r\n?|\n/).entries()) {
      try {
        if (!line.startsWith('#') && line.trim() !== '') this.#rules.push(ruleOf(line.trim()));
      } catch (error) {
        throw locatedAt(`${file}:${index + 1}`, error);
      }
    }
  }

  /** The last rule that matches the path, or a folder above it, decides. */
  ignores(path: string): boolean {
    if (path === '' || this.#rules.length === 0) return false;
    const lineage = path.split('/').map((_, index, names) => names.slice(0, index + 1).join('/'));
    return this.#rules.findLast(({ pattern }) => lineage.some((one) => pattern.test(one)))?.keeps === false;
  }

  /** False if an ignored folder need not be read. */
  mayKeepBelow(folder: string): boolean {
    const below = `${folder}/`;
    return this.#rules.some(({ keeps, stem }) => keeps && (stem.startsWith(below) || below.startsWith(stem)));
  }
}
