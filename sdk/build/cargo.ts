// What one COPY or ADD carries. It is read twice, to name it and to send it, and never held whole.
import { createHash, type Hash } from 'node:crypto';
import { constants } from 'node:fs';
import { open, readlink } from 'node:fs/promises';
import { posix } from 'node:path';
import { isArchive, unpacked } from './archive.js';
import type { Context, Found, Match } from './context.js';
import { BUILD_LIMITS } from './limits.js';
import type { Copy } from './recipe.js';
import { END, recordOf, type Entry } from './records.js';
import { Refusal } from './refusal.js';

const READ_BYTES = 256 << 10;

type Pieces = AsyncGenerator<Entry | Buffer>;

export interface Cargo {
  /** Of paths, content, modes and owners. Times are left out, so that a fresh checkout finds the cache. */
  readonly digest: string;
  /** For `unpackCommand`. Throws, short of the end, unless they still are what `digest` names. */
  records(): AsyncGenerator<Buffer>;
}

function changed(what: string): Refusal {
  return new Refusal(`${what} changed during the build. Build again once nothing writes to the context.`);
}

async function* contentOf(context: Context, { path, stats }: Found): AsyncGenerator<Buffer> {
  const file = await open(
    context.local(path),
    constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK,
  );
  try {
    const { ino, dev } = await file.stat();
    if (ino !== stats.ino || dev !== stats.dev) throw changed(path);
    for (let left = stats.size; left > 0;) {
      const { buffer, bytesRead } = await file.read(Buffer.allocUnsafe(Math.min(left, READ_BYTES)));
      if (bytesRead === 0) throw changed(path);
      left -= bytesRead;
      yield buffer.subarray(0, bytesRead);
    }
  } finally {
    await file.close();
  }
}

function placeOfFile(to: string, name: string): Pick<Entry, 'kind' | 'path' | 'other'> {
  return to.endsWith('/')
    ? { kind: 'file', path: to + name }
    : { kind: 'file-or-into', path: to, other: name };
}

async function* piecesOfTree(context: Context, folder: string, to: string): Pieces {
  for await (const found of context.walk(folder)) {
    const { stats } = found;
    const path = posix.join(to, found.path.slice(folder.length));
    const entry = { path, mode: stats.mode, modifiedAtMs: stats.mtimeMs };
    if (stats.isFile()) {
      yield { ...entry, kind: 'file', sizeBytes: stats.size };
      yield* contentOf(context, found);
    } else if (stats.isDirectory()) yield { ...entry, kind: 'folder' };
    else if (stats.isSymbolicLink())
      yield { ...entry, kind: 'symlink', other: await readlink(context.local(found.path)) };
    else if (stats.isFIFO()) yield { ...entry, kind: 'pipe' };
    // A socket, such as git's file monitor leaves, means nothing without its process.
    else if (!stats.isSocket())
      throw new Refusal(`${found.path} is a device. Leave it out with .dockerignore.`);
  }
}

async function* piecesOfMatch(context: Context, match: Match, { to, unpacksArchives }: Copy): Pieces {
  const { stats } = match;
  const read = (): AsyncGenerator<Buffer> => contentOf(context, match);
  if (!stats.isDirectory() && !stats.isFile())
    throw new Refusal(`${match.path} is neither a file nor a folder.`);
  if (stats.isDirectory() || (unpacksArchives && (await isArchive(read)))) {
    yield { kind: 'folder-if-missing', path: posix.resolve(to) };
    yield* stats.isDirectory() ? piecesOfTree(context, match.path, to) : unpacked(match.path, read, to);
  } else {
    yield {
      ...placeOfFile(to, match.name),
      mode: stats.mode,
      modifiedAtMs: stats.mtimeMs,
      sizeBytes: stats.size,
    };
    yield* read();
  }
}

async function* piecesOfSources(context: Context | null, copy: Copy): Pieces {
  const parts: Array<() => Pieces | Array<Entry | Buffer>> = [];
  for (const source of copy.sources) {
    if ('text' in source) {
      const content = Buffer.from(source.text);
      const about = { mode: 0o644, modifiedAtMs: Date.now(), sizeBytes: content.length };
      parts.push(() => [{ ...placeOfFile(copy.to, source.name), ...about }, content]);
    } else if (context) {
      for (const match of await context.match(source.pattern))
        parts.push(() => piecesOfMatch(context, match, copy));
    } else throw new Refusal('There is no context to copy from. Give one.');
  }
  if (parts.length === 0)
    throw new Refusal('Nothing in the context matches, or all of it is ignored.', 'not-found');
  if (parts.length > 1 && !copy.to.endsWith('/')) {
    throw new Refusal(`With several sources, the destination must end with a slash, as in ${copy.to}/.`);
  }
  for (const part of parts) yield* part();
}

async function* recordsOf(context: Context | null, copy: Copy, hash: Hash): AsyncGenerator<Buffer> {
  let sizeBytes = 0;
  for await (const piece of piecesOfSources(context, copy)) {
    if (Buffer.isBuffer(piece)) {
      hash.update(piece);
      yield piece;
      continue;
    }
    const entry = {
      ...piece,
      mode: copy.mode ?? piece.mode,
      ids: copy.owner === null ? piece.ids : undefined,
    };
    const timeless = recordOf({ ...entry, modifiedAtMs: 0 });
    sizeBytes += timeless.length + (entry.sizeBytes ?? 0);
    if (sizeBytes > BUILD_LIMITS.copiedBytes) {
      const sizeGiB = BUILD_LIMITS.copiedBytes / 2 ** 30;
      throw new Refusal(
        `One step may copy at most ${sizeGiB} GiB. Split it, or leave files out with .dockerignore.`,
      );
    }
    hash.update(timeless);
    yield recordOf(entry);
  }
}

export async function surveyCargo(
  context: Context | null,
  copy: Copy,
  signal: AbortSignal | null,
): Promise<Cargo> {
  const first = createHash('sha256');
  const survey = recordsOf(context, copy, first);
  try {
    while (!(await survey.next()).done) signal?.throwIfAborted();
  } finally {
    await survey.return(null);
  }
  const digest = first.digest('hex');
  return {
    digest,
    async *records() {
      const second = createHash('sha256');
      yield* recordsOf(context, copy, second);
      if (second.digest('hex') !== digest) throw changed('What this step copies');
      yield END;
    },
  };
}
