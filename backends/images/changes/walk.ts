// Walks two views of files side by side, and only where they can differ. It follows no link and opens only regular
// files. Paths have one character for each byte.
import {
  closeSync,
  lstatSync,
  openSync,
  readdirSync,
  readlinkSync,
  readSync,
  type BigIntStats,
} from 'node:fs';
import type { FileChange, ImageChanges } from '../../../actors/protocol/images.js';
import { LIMITS } from '../../../actors/protocol/limits.js';

const PATH_BYTES_IN_ALL = 32 * 1024 * 1024;
const PIECES = [Buffer.alloc(256 * 1024), Buffer.alloc(256 * 1024)] as const;

interface Found {
  readonly file: Buffer;
  readonly about: BigIntStats;
}

function find(root: string, path: string): Found | null {
  const file = Buffer.from(root + path, 'latin1');
  const about = lstatSync(file, { bigint: true, throwIfNoEntry: false });
  return about ? { file, about } : null;
}

function typeOf({ about }: Found): FileChange['type'] {
  if (about.isFile()) return 'file';
  if (about.isDirectory()) return 'directory';
  return about.isSymbolicLink() ? 'symlink' : 'other';
}

const namesIn = (found: Found | null): string[] =>
  found?.about.isDirectory() ? readdirSync(found.file, 'latin1') : [];

function sameContent(before: Found, after: Found): boolean {
  if (after.about.isSymbolicLink())
    return readlinkSync(before.file, 'latin1') === readlinkSync(after.file, 'latin1');
  if (!after.about.isFile()) return true;
  if (before.about.size !== after.about.size) return false;
  const files = [openSync(before.file, 'r'), openSync(after.file, 'r')] as const;
  try {
    for (;;) {
      const read = (side: 0 | 1): Buffer => PIECES[side].subarray(0, readSync(files[side], PIECES[side]));
      const piece = read(0);
      if (!piece.equals(read(1))) return false;
      if (piece.length === 0) return true;
    }
  } finally {
    for (const file of files) closeSync(file);
  }
}

function aspectsOf(before: Found, after: Found): FileChange['aspects'] {
  if (typeOf(before) !== typeOf(after)) return ['type'];
  const [was, is] = [before.about, after.about];
  return [
    ...(sameContent(before, after) ? [] : (['content'] as const)),
    ...(was.mode === is.mode ? [] : (['mode'] as const)),
    ...(was.uid === is.uid && was.gid === is.gid ? [] : (['owner'] as const)),
  ];
}

function changeOf(path: string, before: Found | null, after: Found | null): FileChange | null {
  const aspects = before && after ? aspectsOf(before, after) : [];
  const shown = after ?? before;
  if (!shown || (before && after && aspects.length === 0)) return null;
  return {
    path: Buffer.from(path, 'latin1').toString(),
    change: before && after ? 'changed' : after ? 'added' : 'removed',
    type: typeOf(shown),
    sizeBytes: shown.about.isFile() ? Number(shown.about.size) : 0,
    aspects,
  };
}

/** `own` are the layers that only one of the views has. What the others hold has equal inode numbers in both. */
export function listChanges(from: string, to: string, own: readonly string[]): ImageChanges {
  function* walk(
    folder: string,
    sides: readonly [Found | null, Found | null],
    layers: readonly string[],
  ): Generator<FileChange> {
    const [inBefore, inAfter] = [new Set(namesIn(sides[0])), new Set(namesIn(sides[1]))];
    for (const name of [...new Set([...inBefore, ...inAfter])].sort()) {
      const path = `${folder}/${name}`;
      const before = inBefore.has(name) ? find(from, path) : null;
      const after = inAfter.has(name) ? find(to, path) : null;
      const written = layers.map((layer) => find(layer, path));
      // The numbers tell a folder that was renamed over another, though no layer of its own holds what is in it.
      if (before?.about.ino === after?.about.ino && written.every((found) => !found)) continue;
      const change = changeOf(path, before, after);
      if (change) yield change;
      const below = layers.filter((_, index) => written[index]?.about.isDirectory());
      yield* walk(path, [before, after], below);
    }
  }

  const changes: FileChange[] = [];
  let pathBytes = 0;
  for (const change of walk('', [find(from, ''), find(to, '')], own)) {
    pathBytes += change.path.length;
    if (changes.length === LIMITS.changes || pathBytes > PATH_BYTES_IN_ALL)
      return { changes, truncated: true };
    changes.push(change);
  }
  return { changes, truncated: false };
}
