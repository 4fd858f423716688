// Tells whether a path is on a shared mount, without touching that mount.
import { existsSync, lstatSync, readFileSync, readlinkSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { z } from 'zod';
import { failure } from '../../actors/protocol/errors.js';
import { publishJson } from '../host/publish.js';

/** File systems that answer without a network or a program. Every other counts as shared. */
const LOCAL =
  /^(ext[234]|xfs|btrfs|zfs|f2fs|bcachefs|tmpfs|ramfs|rootfs|overlay|erofs|squashfs|auto|none|swap)$/;
const TABLE_KEPT_MS = 100;
const LINKS_MAX = 40;
const NOTE_FILE = 'store-mount.json';

const note = z.object({ format: z.literal(1), point: z.string() });

export interface SharedMount {
  readonly point: string;
  /** Differs after mounting again, for as long as anything holds the old mount. */
  readonly device: string;
  /** The path that was asked about, without the links that lead to the mount. */
  readonly path: string;
}

/** Mount points that have held a store, or should. With nothing mounted there, the store is away. */
const expected = new Map<string, string>();
const table = { readAtMs: -Infinity, text: '', mounts: new Map<string, { device: string; type: string }>() };
/** Paths that were found local, and until when that stands. A creation asks about the same few many times. */
const localPaths = { untilMs: -Infinity, paths: new Set<string>() };

const textOf = (file: string): string => (existsSync(file) ? readFileSync(file, 'utf8') : '');

function rowsOf(text: string): string[][] {
  const unescape = (word: string): string =>
    word.replace(/\\([0-7]{3})/g, (_, octal: string) => String.fromCharCode(parseInt(octal, 8)));
  return text
    .split('\n')
    .filter((line) => /^\s*[^#\s]/.test(line))
    .map((line) => line.trim().split(/\s+/).map(unescape));
}

function mounts(fresh: boolean): typeof table.mounts {
  if (fresh || performance.now() - table.readAtMs > TABLE_KEPT_MS) {
    table.readAtMs = performance.now();
    const text = textOf('/proc/self/mountinfo');
    if (text === table.text) return table.mounts;
    Object.assign(table, { text, mounts: new Map() });
    localPaths.paths.clear();
    for (const row of rowsOf(text)) {
      table.mounts.set(row[4]!, { device: row[2]!, type: row[row.indexOf('-', 6) + 1]! });
    }
  }
  return table.mounts;
}

for (const [, point = '/', type = 'none'] of rowsOf(textOf('/etc/fstab'))) {
  if (!LOCAL.test(type) && point.startsWith('/')) expected.set(resolve(point), '/etc/fstab lists it');
}

function linkAt(path: string): string | null {
  try {
    return lstatSync(path, { throwIfNoEntry: false })?.isSymbolicLink() ? readlinkSync(path) : null;
  } catch {
    // The call that follows reports it.
    return null;
  }
}

/**
 * Null for a local path. Throws `unavailable` if the path's mount is gone. Without `fresh`, the answer may be a
 * tenth of a second old.
 */
export function sharedMountOf(path: string, fresh = false): SharedMount | null {
  const known = mounts(fresh);
  if (performance.now() > localPaths.untilMs) {
    localPaths.paths.clear();
    localPaths.untilMs = performance.now() + TABLE_KEPT_MS;
  }
  if (!fresh && localPaths.paths.has(path)) return null;
  let names = resolve(path).split('/').filter(Boolean);
  for (let folder = '/', links = 0; names.length > 0 && links < LINKS_MAX;) {
    const point = join(folder, names.shift()!);
    const mount = known.get(point);
    if (mount && !LOCAL.test(mount.type)) {
      if (!expected.has(point)) expected.set(point, 'it was before');
      return { point, device: mount.device, path: join(point, ...names) };
    }
    if (!mount && expected.has(point)) {
      if (!fresh) return sharedMountOf(path, true);
      throw failure(
        'unavailable',
        `The layer store's folder ${point} is not mounted, though ${expected.get(point)}. Mount it, and try again.`,
      );
    }
    const target = linkAt(point);
    if (target === null) folder = point;
    else {
      names = [...resolve(dirname(point), target).split('/').filter(Boolean), ...names];
      [folder, links] = ['/', links + 1];
    }
  }
  localPaths.paths.add(path);
  return null;
}

/**
 * Keeps in the home that its store is a shared mount, so that no later process takes the bare mount point for a new
 * store. Call it before the store is used. It does not mind if the store is away.
 */
export async function noteStore(home: string, store: string): Promise<void> {
  const file = resolve(home, NOTE_FILE);
  const earlier = existsSync(file) ? note.parse(JSON.parse(readFileSync(file, 'utf8'))).point : null;
  if (earlier) expected.set(earlier, `${file} says that it was (remove that file if the store is now local)`);
  localPaths.paths.clear();
  let point: string | undefined;
  try {
    point = sharedMountOf(store, true)?.point;
  } catch {
    return;
  }
  if (point && point !== earlier) await publishJson(file, { format: 1, point });
}
