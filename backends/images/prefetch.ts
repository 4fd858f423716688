// Copies layers from a shared store to the node's own disk, where later sandboxes find them first.
//
// A cache of the mount would not do: FUSE drops a file's pages when it is opened again, and layers bypass them.
import { randomUUID } from 'node:crypto';
import { mkdir, open, readdir, rename, rm, stat, statfs, utimes } from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';
import pLimit from 'p-limit';
import { failure } from '../../actors/protocol/errors.js';
import { unlessMissing } from '../host/tools.js';
import { withSecondLook } from './second-look.js';
import * as storeFs from './store-fs.js';
import { hexOf, layerPath } from './store.js';

const COPIES_AT_ONCE = 4;
const DISK_SHARE = 0.25;
const KEPT_FREE_BYTES_MAX = 8 * 2 ** 30;
const DRAFT_ABANDONED_MS = 10 * 60_000;

export interface PrefetchOptions {
  readonly store: string;
  readonly home: string;
  /** The most that all copies may take. By default, a quarter of the home's disk. */
  readonly bytesMax?: number;
}

const copying = pLimit(COPIES_AT_ONCE);
const makingRoom = pLimit(1);
const underWay = new Map<string, Promise<void>>();
/** The sizes of the copies that are being made. */
const reserved = new Map<string, number>();

export function localCopyPath(home: string, digest: string): string {
  return resolve(home, 'prefetched', `${hexOf(digest)}.erofs`);
}

/** Copies take at most a share of the disk, and leave as much again free, or `KEPT_FREE_BYTES_MAX` of a large one. */
export function roomForCopies(totalBytes: number, freeBytes: number, heldBytes: number): number {
  const share = DISK_SHARE * totalBytes;
  return Math.min(share, heldBytes + freeBytes - Math.min(share, KEPT_FREE_BYTES_MAX));
}

/** Removes the copies that were used longest ago, apart from `wanted`, until `file` fits. */
async function reserve(
  file: string,
  size: number,
  wanted: ReadonlySet<string>,
  bytesMax?: number,
): Promise<void> {
  const folder = dirname(file);
  await mkdir(folder, { recursive: true, mode: 0o700 });
  const copies: { path: string; size: number; mtimeMs: number }[] = [];
  for (const path of (await readdir(folder)).map((name) => join(folder, name))) {
    const found = await unlessMissing(stat(path));
    if (found && path.endsWith('.erofs')) copies.push({ path, size: found.size, mtimeMs: found.mtimeMs });
    else if (found && Date.now() - found.mtimeMs > DRAFT_ABANDONED_MS) await rm(path, { force: true });
  }
  const total = (sizes: Iterable<number>): number => [...sizes].reduce((sum, bytes) => sum + bytes, 0);
  const { blocks, bavail, bsize } = await statfs(folder);
  const held = total(copies.map((copy) => copy.size));
  const room = bytesMax ?? roomForCopies(blocks * bsize, bavail * bsize, held);
  let excess = held + total(reserved.values()) + size - room;
  const spare = copies.filter(({ path }) => !wanted.has(path)).sort((a, b) => a.mtimeMs - b.mtimeMs);
  if (excess > total(spare.map((copy) => copy.size))) {
    throw failure(
      'quota',
      `The layers do not fit in the ${Math.max(Math.floor(room / 2 ** 20), 0)} MiB that this node has for prefetched ` +
        'ones. Prefetch fewer at once, or free some of its disk. Sandboxes still read them from the store.',
    );
  }
  for (const copy of spare) {
    if (excess <= 0) break;
    await rm(copy.path, { force: true });
    excess -= copy.size;
  }
  reserved.set(file, size);
}

async function copy(source: string, file: string, digest: string): Promise<void> {
  const draft = `${file}.${randomUUID()}.draft`;
  try {
    if ((await storeFs.copyOut(source, draft)) !== hexOf(digest)) {
      throw failure(
        'layer-unreadable',
        `${source} is damaged. Remove it, and import or build its image again.`,
      );
    }
    const written = await open(draft);
    await written.sync().finally(() => written.close());
    await makingRoom(() => rename(draft, file).finally(() => reserved.delete(file)));
  } finally {
    reserved.delete(file);
    await rm(draft, { force: true });
  }
}

/** Gives the size of the layers, all of which are then on this node's disk. Those of a local store are already. */
export async function prefetchLayers(
  { store, home, bytesMax }: PrefetchOptions,
  layers: readonly string[],
): Promise<number> {
  const wanted = new Set(layers.map((digest) => localCopyPath(home, digest)));
  const sizes = await pLimit(COPIES_AT_ONCE).map(new Set(layers), async (digest) => {
    const [source, file] = [layerPath(store, digest), localCopyPath(home, digest)];
    const local = await unlessMissing(stat(file));
    if (local) return utimes(file, new Date(), new Date()).then(() => local.size);
    const found = await withSecondLook(store, () => unlessMissing(storeFs.stat(source)));
    if (!found)
      throw failure(
        'layer-unreadable',
        `The store ${store} lacks the layer ${digest}. Import or build its image again.`,
      );
    if (!storeFs.isShared(source)) return found.size;
    if (!underWay.has(file)) {
      const work = copying(async () => {
        await makingRoom(() => reserve(file, found.size, wanted, bytesMax));
        await copy(source, file, digest);
      });
      underWay.set(
        file,
        work.finally(() => underWay.delete(file)),
      );
    }
    await underWay.get(file);
    return found.size;
  });
  return sizes.reduce((sum, size) => sum + size, 0);
}
