// What each source layer was converted to: imports/<sha256>.json in the store, under the digest of its tar stream.
//
// It is only a cache. A record that is damaged, or whose layer has been collected, costs one more conversion.
import { join } from 'node:path';
import { z } from 'zod';
import { unlessMissing } from '../../host/tools.js';
import { publishJson, readFile, readdir, rm, stat } from '../store-fs.js';
import { hexOf, layerPath } from '../store.js';

const FORMAT = 1;

const conversion = z.object({
  format: z.literal(FORMAT),
  /** These two say what the result takes from the layers below. See `Unpacked`. */
  unlisted: z.array(z.string().refine((path) => !/(^|\/)\.{0,2}(\/|$)|\0/.test(path))),
  linksDown: z.boolean(),
  /** From a hash of what it took, to the layer. */
  layers: z.record(z.string(), z.string().regex(/^sha256:[0-9a-f]{64}$/)),
  /** The digests of registries' blobs that were seen to hold this tar stream, the latest last. */
  blobs: z.array(z.string()).optional(),
});
export type Conversion = Omit<z.infer<typeof conversion>, 'format'>;

const pathOf = (store: string, id: string): string => join(store, 'imports', `${hexOf(id)}.json`);

export async function readConversion(store: string, id: string): Promise<Conversion | null> {
  const text = await unlessMissing(readFile(pathOf(store, id), 'utf8'));
  try {
    return text === null ? null : conversion.parse(JSON.parse(text));
  } catch {
    return null;
  }
}

export function saveConversion(store: string, id: string, record: Conversion): Promise<void> {
  return publishJson(pathOf(store, id), { format: FORMAT, ...record });
}

/** Removes the records none of whose layers is left, and counts them. */
export async function tidyIndex(store: string, dryRun: boolean): Promise<number> {
  let removed = 0;
  for (const file of (await unlessMissing(readdir(join(store, 'imports')))) ?? []) {
    if (!/^[0-9a-f]{64}\.json$/.test(file)) continue;
    const id = `sha256:${file.slice(0, 64)}`;
    // One that cannot be read may be a newer release's.
    const record = await readConversion(store, id);
    if (!record) continue;
    const layers = Object.values(record.layers).map((digest) =>
      unlessMissing(stat(layerPath(store, digest))),
    );
    if ((await Promise.all(layers)).some(Boolean)) continue;
    if (!dryRun) await rm(pathOf(store, id), { force: true });
    removed++;
  }
  return removed;
}
