import { posix } from 'node:path';
import type { Work, WorkResult } from '../../actors/ports/backend.js';
import { failure } from '../../actors/protocol/errors.js';
import type { FileEntry } from '../../actors/protocol/results.js';

const PIECE_BYTES = 200_000;

export type Files = Map<string, { readonly data: Buffer; readonly mode: number }>;
export type FileWork = Extract<Work, { path: string }>;

/** What a guest keeps of a step's end. A file's content can be read from it any number of times. */
export type Kept =
  Exclude<WorkResult, { kind: 'content' }> | { readonly kind: 'content'; readonly data: Buffer };

export async function* piecesOf(data: Buffer): AsyncIterable<Uint8Array> {
  for (let at = 0; at < data.length; at += PIECE_BYTES) yield data.subarray(at, at + PIECE_BYTES);
}

/** A folder exists for as long as a file is in it. */
export function performFileWork(files: Files, work: FileWork, input: Buffer): Kept {
  const path = posix.resolve('/', work.path);
  const file = files.get(path);
  if (work.kind === 'write') {
    files.set(path, { data: input, mode: work.mode ?? file?.mode ?? 0o644 });
    return { kind: 'none' };
  }
  const prefix = posix.join(path, '/');
  const inside = [...files.keys()].filter((other) => other.startsWith(prefix));
  if (!file && inside.length === 0 && path !== '/') throw failure('file-not-found', `There is no ${path}.`);
  const refuse = (errno: string): never => {
    throw failure('file-error', `Cannot ${work.kind} ${path}: ${errno}.`, { details: { errno } });
  };

  if (work.kind === 'read') {
    if (!file) return refuse('EISDIR');
    return file.data.length > work.bytesMax ? refuse('EFBIG') : { kind: 'content', data: file.data };
  }
  if (work.kind === 'remove') {
    for (const gone of [path, ...inside]) files.delete(gone);
    return { kind: 'none' };
  }
  if (file) return refuse('ENOTDIR');
  const names = new Set(inside.map((other) => other.slice(prefix.length).split('/')[0]!));
  const entries = [...names].sort().map((name): FileEntry => {
    const entry = files.get(prefix + name);
    if (!entry) return { name, type: 'directory', sizeBytes: 0, mode: 0o755 };
    return { name, type: 'file', sizeBytes: entry.data.length, mode: entry.mode };
  });
  return { kind: 'entries', entries };
}
