// The folder that a build copies from. Its links are resolved as if it were the root, so none leads out of it.
import type { Stats } from 'node:fs';
import { lstat, readdir, readlink } from 'node:fs/promises';
import { join, posix } from 'node:path';
import type { IgnoreRules } from './ignore.js';
import { BUILD_LIMITS } from './limits.js';
import { hasWildcard, pathPattern } from './pattern.js';
import { Refusal } from './refusal.js';

const LINKS_MAX = 40;

export interface Found {
  /** Relative to the context, and through no link. The context itself is ''. */
  readonly path: string;
  readonly stats: Stats;
}

/** What a source names. `name` is the one that it was asked for by, which may be a link's. */
export interface Match extends Found {
  readonly name: string;
}

const child = (folder: string, name: string): string => (folder === '' ? name : `${folder}/${name}`);

export class Context {
  constructor(
    /** A real path. */
    private readonly root: string,
    private readonly rules: IgnoreRules,
  ) {}

  local(path: string): string {
    return join(this.root, path);
  }

  /** Sorted. Only a pattern with a wildcard may match nothing. */
  async match(pattern: string): Promise<Match[]> {
    const names = posix
      .normalize(pattern)
      .split('/')
      .filter((name) => name !== '' && name !== '.');
    if (pattern === '') throw new Refusal('A source is empty.');
    if (names[0] === '..')
      throw new Refusal(`${pattern} is outside the context. Use a context that holds it.`);
    const matches: Match[] = [];
    for (const path of await this.#expand(names)) {
      const found = await this.#resolve(path);
      if (found && (await this.#isVisible(found))) matches.push({ ...found, name: posix.basename(path) });
    }
    if (matches.length > 0 || hasWildcard(pattern)) return matches;
    throw new Refusal(await this.#whyMissing(names.join('/')), 'not-found');
  }

  /** All that is below a folder and not ignored, sorted, each folder before its content. Links are not followed. */
  async *walk(folder: string, budget = { entries: BUILD_LIMITS.entries as number }): AsyncGenerator<Found> {
    for (const name of await this.#namesIn(folder)) {
      const path = child(folder, name);
      const ignored = this.rules.ignores(path);
      if (ignored && !this.rules.mayKeepBelow(path)) continue;
      if (--budget.entries < 0) {
        throw new Refusal(
          `A folder has over ${BUILD_LIMITS.entries} files. Leave some out with .dockerignore.`,
        );
      }
      const stats = await lstat(this.local(path));
      // An ignored folder appears only for the sake of something in it.
      let shown = !ignored;
      if (shown) yield { path, stats };
      if (!stats.isDirectory()) continue;
      for await (const below of this.walk(path, budget)) {
        if (!shown) yield { path, stats };
        shown = true;
        yield below;
      }
    }
  }

  async #namesIn(folder: string): Promise<string[]> {
    const names = await readdir(this.local(folder), { encoding: 'buffer' });
    const odd = names.find((name) => !Buffer.from(String(name)).equals(name));
    if (odd && !this.rules.ignores(child(folder, String(odd)))) {
      throw new Refusal(`The name of ${child(folder, String(odd))} is not UTF-8. Rename it, or ignore it.`);
    }
    return names.map(String).sort();
  }

  async #expand(names: readonly string[]): Promise<string[]> {
    let paths = [''];
    for (const name of names) {
      const pattern = hasWildcard(name) ? pathPattern(name) : null;
      const next: string[] = [];
      for (const path of paths) {
        const folder = pattern && (await this.#resolve(path));
        const inside = folder?.stats.isDirectory() ? await this.#namesIn(folder.path) : [];
        for (const one of pattern ? inside.filter((one) => pattern.test(one)) : [name])
          next.push(child(path, one));
      }
      paths = next;
    }
    return paths;
  }

  async #stats(path: string): Promise<Stats | null> {
    try {
      return await lstat(this.local(path));
    } catch (error) {
      if (['ENOENT', 'ENOTDIR'].includes((error as NodeJS.ErrnoException).code ?? '')) return null;
      throw error;
    }
  }

  async #resolve(wanted: string): Promise<Found | null> {
    const left = wanted.split('/');
    const walked: string[] = [];
    for (let name, links = 0; (name = left.shift()) !== undefined;) {
      if (name === '..') walked.pop();
      if (['', '.', '..'].includes(name)) continue;
      const path = [...walked, name].join('/');
      if (!(await this.#stats(path))?.isSymbolicLink()) {
        walked.push(name);
        continue;
      }
      if (this.rules.ignores(path)) return null;
      if (++links > LINKS_MAX) throw new Refusal(`${wanted} leads through too many links.`);
      const target = await readlink(this.local(path));
      if (target.startsWith('/')) walked.length = 0;
      left.unshift(...target.split('/'));
    }
    const stats = await this.#stats(walked.join('/'));
    return stats && { path: walked.join('/'), stats };
  }

  async #isVisible({ path, stats }: Found): Promise<boolean> {
    if (!this.rules.ignores(path)) return true;
    return stats.isDirectory() && !(await this.walk(path).next()).done;
  }

  async #whyMissing(path: string): Promise<string> {
    if (this.rules.ignores(path) || (await this.#resolve(path)))
      return `${path} is left out by ${this.rules.file}.`;
    const folder = await this.#resolve(posix.dirname(path));
    const isLink = folder && (await this.#stats(child(folder.path, posix.basename(path))))?.isSymbolicLink();
    return `${path} ${isLink ? 'is a link to something that is' : 'is'} not in the context, ${this.root}.`;
  }
}
