// The layer store: a directory that any number of processes, on any number of machines, read and add to.
//
//   layers/<sha256>.erofs    named by content, never changed
//   images/<sha256>.json     one record for each image name, named by a hash of the name
import { createHash } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { chmod, copyFile, readFile, readdir, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { z } from 'zod';
import { problemsOf } from '../../actors/protocol/check.js';
import { failure, messageOf } from '../../actors/protocol/errors.js';
import { LIMITS } from '../../actors/protocol/limits.js';
import type { ResolvedImage } from '../../actors/protocol/options.js';
import { publish, publishJson } from '../host/publish.js';
import { unlessMissing } from '../host/tools.js';

const FORMAT = 1;
const DIGEST = /^sha256:([0-9a-f]{64})$/;
const NAMES_SHOWN = 20;

const imageRecord = z.object({
  format: z.literal(FORMAT),
  name: z.string().min(1),
  /** Bottom to top. */
  layers: z.array(z.string().regex(DIGEST)).min(1),
  env: z.record(z.string(), z.string()),
  user: z.string(),
  workdir: z.string(),
  /** For an image that Rollbox builds by itself, a hash of how. Another hash means that it is out of date. */
  recipe: z.string().nullish(),
});
export type ImageRecord = z.infer<typeof imageRecord>;

/** The digest without its algorithm, fit for a file name. */
export function hexOf(digest: string): string {
  const hex = DIGEST.exec(digest)?.[1];
  if (!hex) throw failure('invalid', `${JSON.stringify(digest)} is not a layer digest ("sha256:" and hex).`);
  return hex;
}

export function layerPath(store: string, digest: string): string {
  return join(store, 'layers', `${hexOf(digest)}.erofs`);
}

export async function hasLayer(store: string, digest: string): Promise<boolean> {
  return (await unlessMissing(stat(layerPath(store, digest)))) !== null;
}

/** Copies an EROFS file into the store, and gives its digest. */
export async function addLayer(store: string, file: string): Promise<string> {
  const hash = createHash('sha256');
  for await (const chunk of createReadStream(file)) hash.update(chunk as Buffer);
  const digest = `sha256:${hash.digest('hex')}`;
  if (await hasLayer(store, digest)) return digest;
  await publish(layerPath(store, digest), async (draft) => {
    await copyFile(file, draft);
    await chmod(draft, 0o444);
  });
  return digest;
}

function recordPath(store: string, name: string): string {
  return join(store, 'images', `${createHash('sha256').update(name).digest('hex')}.json`);
}

/** Points the name at layers that are in the store already. Sandboxes made from the old image keep it. */
export async function saveImage(store: string, image: Omit<ImageRecord, 'format'>): Promise<void> {
  await publishJson(recordPath(store, image.name), imageRecord.parse({ format: FORMAT, ...image }));
}

async function readRecord(path: string): Promise<ImageRecord | null> {
  const text = await unlessMissing(readFile(path, 'utf8'));
  if (text === null) return null;
  const damaged = (problem: string): Error =>
    failure('layer-unreadable', `The image record ${path} is damaged (${problem}). Remove it and rebuild.`);
  let value: unknown;
  try {
    value = JSON.parse(text);
  } catch (error) {
    throw damaged(messageOf(error));
  }
  if (z.object({ format: z.number().gt(FORMAT) }).safeParse(value).success) {
    throw failure('unsupported', `A newer Rollbox wrote the image record ${path}. Upgrade this node.`);
  }
  const parsed = imageRecord.safeParse(value);
  if (!parsed.success) throw damaged(problemsOf(parsed.error).join('; '));
  return parsed.data;
}

export function readImage(store: string, name: string): Promise<ImageRecord | null> {
  return readRecord(recordPath(store, name));
}

/** The names of the images that this release can read, sorted. */
export async function imageNames(store: string): Promise<string[]> {
  const folder = join(store, 'images');
  const names: string[] = [];
  for (const file of (await unlessMissing(readdir(folder))) ?? []) {
    // A bad record is reported to whoever asks for it by name. It must not hide the others.
    const record = file.endsWith('.json') ? await readRecord(join(folder, file)).catch(() => null) : null;
    if (record) names.push(record.name);
  }
  return names.sort();
}

async function requireImage(store: string, name: string, role: string): Promise<ImageRecord> {
  const record = await readImage(store, name);
  if (record) return record;
  const names = await imageNames(store);
  const shown = names.slice(0, NAMES_SHOWN).map((known) => JSON.stringify(known));
  if (names.length > NAMES_SHOWN) shown.push(`and ${names.length - NAMES_SHOWN} more`);
  const known =
    names.length > 0
      ? `The store has: ${shown.join(', ')}.`
      : 'The store is empty; "rollbox up" builds "base".';
  throw failure('not-found', `There is no ${role} named ${JSON.stringify(name)}. ${known}`);
}

/** Stacks the layers of the images named in `layers` on those of `image`, whose settings alone apply. */
export async function resolveImage(
  store: string,
  image: string,
  layers: readonly string[],
): Promise<ResolvedImage> {
  const { env, user, workdir, layers: bottom } = await requireImage(store, image, 'image');
  const all = [...bottom];
  for (const name of layers) all.push(...(await requireImage(store, name, 'layer')).layers);
  // The kernel refuses a layer twice in one overlay. Its topmost copy hides all that a lower one holds.
  const stack = all.filter((digest, index) => all.lastIndexOf(digest) === index);
  if (stack.length > LIMITS.layers) {
    throw failure(
      'unsupported',
      `The image and its layers make ${stack.length} layers; at most ${LIMITS.layers} can be stacked. Merge some.`,
    );
  }
  return { layers: stack, env, user, workdir };
}
