// The calls on a store. They run in the caller for a local store, and in store-process.ts for a shared one.
import { createHash } from 'node:crypto';
import { createReadStream } from 'node:fs';
import * as fs from 'node:fs/promises';
import { publish } from '../host/publish.js';

const PIECE_BYTES = 1 << 20;

/** Called between the parts of a long call. It throws if the caller has given up. */
export type Beat = () => void;

/** Gives the SHA-256 of what it copied. */
async function copy(from: string, to: string, beat: Beat): Promise<string> {
  const hash = createHash('sha256');
  const target = await fs.open(to, 'w', 0o444);
  try {
    for await (const piece of createReadStream(from, { highWaterMark: PIECE_BYTES })) {
      hash.update(piece as Buffer);
      await target.writeFile(piece as Buffer);
      beat();
    }
  } finally {
    await target.close();
  }
  return hash.digest('hex');
}

export interface StoreCalls {
  readFile(path: string): Promise<string>;
  readdir(path: string): Promise<string[]>;
  stat(path: string): Promise<{ size: number; mtimeMs: number }>;
  rm(path: string, options?: { force?: boolean; recursive?: boolean }): Promise<void>;
  rename(path: string, to: string): Promise<void>;
  mkdir(path: string, options?: { recursive?: boolean; mode?: number }): Promise<string | undefined>;
  writeFile(path: string, text: string, options?: { flag?: string }): Promise<void>;
  publishText(path: string, text: string): Promise<void>;
  publishFile(path: string, file: string): Promise<void>;
  copyOut(path: string, file: string): Promise<string>;
}

export const storeCalls = (beat: Beat): StoreCalls => ({
  readFile: (path) => fs.readFile(path, 'utf8'),
  readdir: (path) => fs.readdir(path),
  async stat(path) {
    const { size, mtimeMs } = await fs.stat(path);
    return { size, mtimeMs };
  },
  rm: (path, options) => fs.rm(path, options),
  rename: (path, to) => fs.rename(path, to),
  mkdir: (path, options) => fs.mkdir(path, options),
  writeFile: (path, text, options) => fs.writeFile(path, text, options),
  // The beat keeps a record whose caller has given up from replacing a later one.
  publishText: (path, text) => publish(path, (draft) => fs.writeFile(draft, text).then(beat)),
  publishFile: (path, file) => publish(path, (draft) => copy(file, draft, beat)),
  copyOut: (path, file) => copy(path, file, beat),
});
