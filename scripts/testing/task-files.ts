// Task files for tests, and their results.
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { CHECKOUT } from './test-node.js';

export function readLines(path: string) {
  const lines = readFileSync(path, 'utf8').trimEnd().split('\n');
  return lines.map((line) => JSON.parse(line));
}

export function writeLines(path: string, values: readonly unknown[]): void {
  writeFileSync(path, values.map((value) => `${JSON.stringify(value)}\n`).join(''));
}

/** Public data is kept beside the checkout. `skip` is tap's option. */
export function publicData(file: string): { path: string; skip: string | false } {
  const path = join(CHECKOUT, '..', 'shared', 'data', file);
  return { path, skip: !existsSync(path) && `${path} is absent` };
}
