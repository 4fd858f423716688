// The files that a node keeps in its home.
import { existsSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { z } from 'zod';
import { check } from '../../actors/protocol/check.js';
import { failure, messageOf } from '../../actors/protocol/errors.js';

const NAMES = {
  /** Held by the daemon, which writes its process's identity into it. */
  daemonLock: 'node.lock',
  /** Held by `up` and `down`, so that they take turns. */
  controlLock: 'control.lock',
  node: 'node.json',
  config: 'config.json',
  identity: 'identity.json',
  log: 'node.log',
  /** Whatever the latest background daemon printed outside its log: why it could not start, or a crash. */
  stderr: 'node.stderr',
  catalog: 'index.sqlite',
  archive: 'search.sqlite',
  server: 'nats',
  store: 'store',
} as const;

export function homePaths(home: string): Record<keyof typeof NAMES, string> {
  return Object.fromEntries(Object.entries(NAMES).map(([key, name]) => [key, join(home, name)])) as never;
}

/** Null if there is no such file. */
export function readHomeFile<S extends z.ZodType>(path: string, schema: S): z.infer<S> | null {
  if (!existsSync(path)) return null;
  const text = readFileSync(path, 'utf8');
  try {
    return check(schema, JSON.parse(text), 'content');
  } catch (error) {
    throw failure(
      'invalid',
      `${path} is damaged, or a newer Rollbox wrote it. ${messageOf(error)}\n` +
        'Repair it, or run "rollbox down" and delete it.',
    );
  }
}

/** Replaces the file whole. Only its owner may read it, for it may hold a credential. */
export function writeHomeFile(path: string, value: unknown): void {
  writeFileSync(`${path}.new`, `${JSON.stringify(value, null, 2)}\n`, { mode: 0o600, flush: true });
  renameSync(`${path}.new`, path);
}
