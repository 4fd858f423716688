// Where the members of an uploaded archive go. They have their paths in the client's context, and land as with Docker's COPY.
import { posix } from 'node:path';
import { unpacked } from '../../build/archive.js';
import { BUILD_LIMITS } from '../../build/limits.js';
import { END, recordOf, type Entry } from '../../build/records.js';
import { Refusal } from '../../build/refusal.js';
import type { UploadedCopy } from './steps.js';

/** Any folder but the root, below which `unpacked` would leave out "dev" and its like. */
const CONTEXT = '/context';

type Read = () => AsyncIterable<Buffer>;

/** Splits a member's path into what the source matched, and what lies below that. */
function splitter(source: string): (path: string) => { match: string; below: string } {
  const parts = posix.resolve('/', source.replaceAll('\\', '/')).split('/').filter(Boolean);
  const depth = 2 + (parts.includes('**') ? parts.indexOf('**') : parts.length);
  return (path) => {
    const names = path.split('/');
    return { match: names.slice(0, depth).join('/'), below: names.slice(depth).join('/') };
  };
}

/** Reads the whole archive, so that a broken or endless one is refused before anything is written. */
async function survey(read: Read, source: string): Promise<{ matches: number; hasFolder: boolean }> {
  const split = splitter(source);
  const matches = new Set<string>();
  let [entries, sizeBytes, hasFolder] = [0, 0, false];
  for await (const piece of unpacked(source, read, CONTEXT)) {
    if (Buffer.isBuffer(piece)) continue;
    const { match, below } = split(piece.path);
    if (matches.size < 2) matches.add(match);
    hasFolder ||= below !== '' || piece.kind === 'folder';
    sizeBytes += recordOf(piece).length + (piece.sizeBytes ?? 0);
    if (++entries > BUILD_LIMITS.entries || sizeBytes > BUILD_LIMITS.copiedBytes) {
      const sizeGiB = BUILD_LIMITS.copiedBytes / 2 ** 30;
      throw new Refusal(
        `One step may copy at most ${BUILD_LIMITS.entries} files and ${sizeGiB} GiB. Split it.`,
      );
    }
  }
  return { matches: matches.size, hasFolder };
}

export async function* recordsOfArchive(
  read: Read,
  { source, to, mode }: Pick<UploadedCopy, 'source' | 'to' | 'mode'>,
): AsyncGenerator<Buffer> {
  const { matches, hasFolder } = await survey(read, source);
  const intoFolder = to.endsWith('/') || hasFolder || matches !== 1;
  const split = splitter(source);
  const placeOf = (path: string): string => {
    const { match, below } = split(path);
    return intoFolder ? posix.join(to, below || posix.basename(match)) : to;
  };
  if (intoFolder) yield recordOf({ kind: 'folder-if-missing', path: posix.resolve(to) });
  for await (const piece of unpacked(source, read, CONTEXT)) {
    if (Buffer.isBuffer(piece)) {
      yield piece;
      continue;
    }
    // Of a folder that was matched, only the content is copied.
    if (piece.kind === 'folder' && split(piece.path).below === '') continue;
    const entry: Entry = { ...piece, path: placeOf(piece.path), mode: mode ?? piece.mode, ids: undefined };
    if (piece.kind === 'hard-link') yield recordOf({ ...entry, other: placeOf(piece.other ?? '') });
    else if (piece.kind !== 'file' || intoFolder) yield recordOf(entry);
    else yield recordOf({ ...entry, kind: 'file-or-into', other: posix.basename(piece.path) });
  }
  yield END;
}
