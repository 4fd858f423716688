// Images as callers see them, one at a time or in pages.
import { randomUUID } from 'node:crypto';
import pLimit from 'p-limit';
import type { ImagePage } from '../../actors/ports/images.js';
import { failure } from '../../actors/protocol/errors.js';
import { contentName, type ImageInfo } from '../../actors/protocol/images.js';
import { unlessMissing } from '../host/tools.js';
import { CALLS_AT_ONCE, layerPath, recordPath } from './layout.js';
import { readRecords, recordFiles, type ImageRecord } from './records.js';
import { stat } from './store-fs.js';

const PAGE_BYTES = 512 * 1024;
/** On a slow store a page ends early, well before its caller stops waiting. */
const PAGE_MS = 1500;
const BATCH_FILES = 64;
const SIZES_MAX = 200_000;
const LISTINGS_MAX = 4;

export class Listing {
  /** A layer is named by its content, so its size never changes. */
  private readonly sizes = new Map<string, number>();
  /** The folder as first pages found it, oldest first. Later pages would otherwise each read it all again. */
  private readonly listings = new Map<string, readonly string[]>();

  constructor(private readonly store: string) {}

  async infoOf(record: ImageRecord): Promise<ImageInfo> {
    const { name, layers, env, user, workdir } = record;
    let sizeBytes = 0;
    for (const digest of layers) sizeBytes += this.sizes.get(digest) ?? (await this.sizeOf(digest));
    const savedAtMs =
      record.savedAtMs ?? (await unlessMissing(stat(recordPath(this.store, name))))?.mtimeMs ?? 0;
    return {
      name,
      id: contentName(record),
      layers,
      env,
      user,
      workdir,
      sizeBytes,
      savedAtMs: Math.round(savedAtMs),
    };
  }

  async page(after: string | null): Promise<ImagePage> {
    const [, known, last = ''] = /^(\S+) (.+)$/.exec(after ?? '') ?? [];
    if (after !== null && !known) throw failure('invalid', '"after" must be the "next" of an earlier page.');
    const listing = known ?? randomUUID();
    const files = await this.filesOf(listing);
    const untilMs = performance.now() + PAGE_MS;
    const images: ImageInfo[] = [];
    const problems: string[] = [];
    let bytes = 0;
    let at = files.findLastIndex((file) => file <= last) + 1;
    while (at < files.length) {
      const records = await readRecords(this.store, files.slice(at, at + BATCH_FILES));
      const found = await pLimit(CALLS_AT_ONCE).map(records, async (record) =>
        record && typeof record !== 'string' ? this.infoOf(record) : record,
      );
      for (const item of found) {
        const itemBytes = Buffer.byteLength(JSON.stringify(item));
        if (bytes > 0 && bytes + itemBytes > PAGE_BYTES)
          return { images, problems, next: `${listing} ${files[at - 1]}` };
        bytes += itemBytes;
        at++;
        if (typeof item === 'string') problems.push(item);
        else if (item) images.push(item);
      }
      if (at < files.length && performance.now() > untilMs)
        return { images, problems, next: `${listing} ${files[at - 1]}` };
    }
    this.listings.delete(listing);
    return { images, problems, next: null };
  }

  private async filesOf(listing: string): Promise<readonly string[]> {
    const files = this.listings.get(listing) ?? (await recordFiles(this.store));
    this.listings.set(listing, files);
    const [oldest = ''] = this.listings.keys();
    if (this.listings.size > LISTINGS_MAX) this.listings.delete(oldest);
    return files;
  }

  private async sizeOf(digest: string): Promise<number> {
    const facts = await unlessMissing(stat(layerPath(this.store, digest)));
    if (this.sizes.size >= SIZES_MAX) this.sizes.clear();
    if (facts) this.sizes.set(digest, facts.size);
    return facts?.size ?? 0;
  }
}
