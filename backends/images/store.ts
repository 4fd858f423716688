// The layer store: a directory that any number of processes, on any number of machines, read and add to.
import { createHash } from 'node:crypto';
import { createReadStream } from 'node:fs';
import pLimit from 'p-limit';
import { failure, type RollboxError } from '../../actors/protocol/errors.js';
import {
  contentName,
  isChosenName,
  isContentName,
  SCRATCH,
  SCRATCH_IMAGE,
  stackOf,
} from '../../actors/protocol/images.js';
import type { ResolvedImage } from '../../actors/protocol/options.js';
import { unlessMissing } from '../host/tools.js';
import { isDisk } from './disk-image.js';
import { hold, holdToName } from './holds.js';
import { CALLS_AT_ONCE, layerPath, recordPath } from './layout.js';
import { isMemory } from './memory-image.js';
import {
  imageRecord,
  readRecord,
  readRecords,
  RECORD_FORMAT,
  recordFiles,
  type ImageRecord,
} from './records.js';
import { publishFile, publishJson, stat } from './store-fs.js';

export { hexOf, layerPath } from './layout.js';
export type { ImageRecord };

const NAMES_SHOWN = 20;
/** A store with more records than this is not searched for a name that is missing. */
const SEARCHED_MAX = 100;
const HASH_PIECE_BYTES = 2 ** 20;

const exists = async (path: string): Promise<boolean> => (await unlessMissing(stat(path))) !== null;

export async function hasLayers(store: string, layers: readonly string[]): Promise<boolean> {
  return (await pLimit(CALLS_AT_ONCE).map(layers, (digest) => exists(layerPath(store, digest)))).every(
    Boolean,
  );
}

/** Inside `holdingLayers`, a layer that is there stays there. */
export async function hasLayer(store: string, digest: string): Promise<boolean> {
  await hold(store, { layers: [digest], names: [] });
  return exists(layerPath(store, digest));
}

/** Copies an EROFS file into the store, and gives its digest. Call it, and name the layer, inside `holdingLayers`. */
export async function addLayer(store: string, file: string): Promise<string> {
  const hash = createHash('sha256');
  for await (const chunk of createReadStream(file, { highWaterMark: HASH_PIECE_BYTES }))
    hash.update(chunk as Buffer);
  const digest = `sha256:${hash.digest('hex')}`;
  if (!(await hasLayer(store, digest))) await publishFile(layerPath(store, digest), file);
  return digest;
}

/** Points the name, and the image's id, at layers that are in the store. Sandboxes made from the old image keep it. */
export async function saveImage(store: string, image: Omit<ImageRecord, 'format'>): Promise<ImageRecord> {
  const record = imageRecord.parse({ format: RECORD_FORMAT, ...image, savedAtMs: Date.now() });
  const { name, layers } = record;
  const id = contentName(record);
  return holdToName(store, { layers, names: [name, id] }, async () => {
    if (!(await hasLayers(store, layers))) {
      throw failure(
        'layer-unreadable',
        `A layer of ${JSON.stringify(name)} is missing from the store. Import or build it again.`,
      );
    }
    if (name !== id && !(await exists(recordPath(store, id)))) {
      await publishJson(recordPath(store, id), { ...record, name: id, recipe: undefined });
    }
    await publishJson(recordPath(store, name), record);
    return record;
  });
}

/** Null if there are too many to read for an error message. */
async function fewRecords(store: string): Promise<ImageRecord[] | null> {
  const files = await recordFiles(store);
  if (files.length > SEARCHED_MAX) return null;
  return (await readRecords(store, files)).filter((record) => record !== null && typeof record !== 'string');
}

/** By name or id. */
export async function readImage(store: string, name: string): Promise<ImageRecord | null> {
  const record = await readRecord(recordPath(store, name));
  if (record || !isContentName(name)) return record;
  // A record without a time is from a release that wrote none under the id. Such a store has only a few.
  const match = (await fewRecords(store))?.find(
    (known) => known.savedAtMs == null && contentName(known) === name,
  );
  return match ? { ...match, name } : null;
}

/** The chosen names of the images that this release can read, sorted. */
export async function imageNames(store: string): Promise<string[]> {
  return chosenNames(await readRecords(store, await recordFiles(store)));
}

function chosenNames(records: readonly (ImageRecord | string | null)[]): string[] {
  const names = records.flatMap((record) => (record && typeof record !== 'string' ? [record.name] : []));
  return names.filter(isChosenName).sort();
}

async function notFound(store: string, name: string, role: string): Promise<RollboxError> {
  const missing = `There is no ${role} named ${JSON.stringify(name)}.`;
  if (/^[^/]*([.:][^/]*|localhost)\/./.test(name)) {
    return failure(
      'not-found',
      `${missing} If that is in a registry, run "rollbox image import" on a node, or let nodes import from it ` +
        'with "rollbox up --registries HOST".',
    );
  }
  const records = await fewRecords(store);
  const names = chosenNames(records ?? []).map((known) => JSON.stringify(known));
  if (!records || names.length > NAMES_SHOWN)
    return failure('not-found', `${missing} "rollbox image ls" lists them.`);
  const known =
    names.length > 0
      ? `The store has: ${names.join(', ')}.`
      : 'The store is empty; "rollbox up" builds "base".';
  return failure('not-found', `${missing} ${known}`);
}

async function requireImage(store: string, name: string, role: string): Promise<ResolvedImage> {
  const image = name === SCRATCH ? SCRATCH_IMAGE : await readImage(store, name);
  if (image) return image;
  throw await notFound(store, name, role);
}

/** Stacks the layers of the images named in `layers` on those of `image`, whose settings alone apply. */
export async function resolveImage(
  store: string,
  image: string,
  layers: readonly string[],
): Promise<ResolvedImage> {
  const { env, user, workdir, layers: bottom } = await requireImage(store, image, 'image');
  const all = [bottom];
  for (const name of layers) {
    const layer = await requireImage(store, name, 'layer');
    if (isDisk({ env }) || isDisk(layer)) {
      const disk = JSON.stringify(isDisk(layer) ? name : image);
      throw failure(
        'unsupported',
        `${disk} is a disk, and cannot be stacked. Give it as the image, with no layers.`,
      );
    }
    if (isMemory({ env }) || isMemory(layer)) {
      const memory = JSON.stringify(isMemory(layer) ? name : image);
      throw failure(
        'unsupported',
        `${memory} is a microVM's memory, and cannot be stacked. Give it as the image, with no layers.`,
      );
    }
    all.push(layer.layers);
  }
  return { layers: stackOf(all), env, user, workdir };
}
