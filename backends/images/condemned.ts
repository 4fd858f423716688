// How a collection removes a file, so that anyone can stop it up to the last instant, however long it sleeps.
//
//   collecting/<run>/<layer's or record's file name>/    an empty folder: the condemnation
//
// The collection moves the file into that folder. Once the folder is gone, the move fails.
import { basename, join } from 'node:path';
import pLimit from 'p-limit';
import { isErrno, unlessMissing } from '../host/tools.js';
import { CALLS_AT_ONCE, folderOf } from './layout.js';
import { mkdir, readdir, rename, rm } from './store-fs.js';

const cellOf = (store: string, run: string, file: string): string =>
  join(folderOf(store, 'collecting'), run, basename(file));

export async function condemn(store: string, run: string, files: readonly string[]): Promise<void> {
  await pLimit(CALLS_AT_ONCE).map(files, (file) => mkdir(cellOf(store, run, file), { recursive: true }));
}

export async function take(store: string, run: string, file: string): Promise<boolean> {
  const cell = cellOf(store, run, file);
  try {
    await rename(file, join(cell, 'taken'));
  } catch (error) {
    if (isErrno(error, 'ENOENT') || isErrno(error, 'ESTALE')) return false;
    throw error;
  }
  await rm(cell, { recursive: true, force: true });
  return true;
}

export function dismiss(store: string, run: string): Promise<void> {
  return rm(join(folderOf(store, 'collecting'), run), { recursive: true, force: true });
}

/** Afterwards each file is either gone already, or safe from every condemnation that was made before the call. */
export async function reprieve(store: string, files: readonly string[]): Promise<void> {
  const runs = (await unlessMissing(readdir(folderOf(store, 'collecting')))) ?? [];
  const cells = runs.flatMap((run) => files.map((file) => cellOf(store, run, file)));
  await pLimit(CALLS_AT_ONCE).map(cells, (cell) => rm(cell, { recursive: true, force: true }));
}
