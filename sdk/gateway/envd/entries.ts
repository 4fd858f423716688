// What the file tool says about a path, as E2B's `EntryInfo`.
import { constants } from 'node:fs';
import { posix } from 'node:path';
import { z } from 'zod';

/** Protocol buffers know the years 1 to 9999. */
const [TIME_MIN_MS, TIME_MAX_MS] = [Date.parse('0001-01-01Z'), Date.parse('9999-12-31Z')];

const TYPE_LETTERS: Readonly<Record<number, string>> = {
  [constants.S_IFDIR]: 'd',
  [constants.S_IFLNK]: 'L',
  [constants.S_IFIFO]: 'p',
  [constants.S_IFSOCK]: 'S',
  [constants.S_IFBLK]: 'D',
  [constants.S_IFCHR]: 'Dc',
};

/** As Go prints a mode. */
function permissionsOf(mode: number): string {
  const marks = (letters: string, top: number, unset: string): string =>
    [...letters].map((letter, at) => (mode & (top >> at) ? letter : unset)).join('');
  const kind = (TYPE_LETTERS[mode & constants.S_IFMT] ?? '') + marks('ugt', 0o4000, '');
  return (kind || '-') + marks('rwxrwxrwx', 0o400, '-');
}

function typeOf(mode: number): string {
  const kind = mode & constants.S_IFMT;
  if (kind === constants.S_IFLNK) return 'FILE_TYPE_SYMLINK';
  return kind === constants.S_IFDIR ? 'FILE_TYPE_DIRECTORY' : 'FILE_TYPE_FILE';
}

/** A link has the type and the mode of its target, unless it has none. */
export const entry = z
  .object({
    path: z.string().startsWith('/'),
    mode: z.int(),
    size: z.number().min(0),
    modifiedMs: z.number(),
    uid: z.int(),
    gid: z.int(),
    owner: z.string().optional(),
    group: z.string().optional(),
    target: z.string().optional(),
    targetMode: z.int().optional(),
    metadata: z.record(z.string(), z.string()).optional(),
  })
  .transform((about) => {
    const path = posix.resolve(about.path);
    return {
      name: posix.basename(path) || '/',
      type: typeOf(about.targetMode ?? about.mode),
      path,
      size: String(Math.min(Math.floor(about.size), Number.MAX_SAFE_INTEGER)),
      mode: (about.targetMode ?? about.mode) & 0o777,
      permissions: permissionsOf(about.mode),
      owner: about.owner ?? String(about.uid),
      group: about.group ?? String(about.gid),
      modifiedTime: new Date(Math.min(Math.max(about.modifiedMs, TIME_MIN_MS), TIME_MAX_MS)).toISOString(),
      symlinkTarget: about.target,
      isSymlink: about.target !== undefined,
      metadata: about.metadata,
    };
  });
