// Images as callers see them.
import { z } from 'zod';
import { encode, sha256 } from './codec.js';
import { failure } from './errors.js';
import * as field from './fields.js';
import { LIMITS } from './limits.js';
import type { ResolvedImage, SandboxOptions } from './options.js';
import type { FileEntry } from './results.js';

/** A name that Rollbox makes from content. It can never point at anything else. */
export function contentName({ layers, env, user, workdir }: ResolvedImage): string {
  const variables = Object.entries(env).sort(([left], [right]) => (left < right ? -1 : 1));
  return `sha256:${sha256(encode([layers, variables, user, workdir]))}`;
}

export const isContentName = (name: string): boolean => name.startsWith('sha256:');

/** The ids that a creation names. */
export function idsIn({ image, layers }: SandboxOptions): string[] {
  return [image ?? '', ...(layers ?? [])].filter(isContentName);
}

/** The image without files. It needs no record. */
export const SCRATCH = 'scratch';
export const SCRATCH_IMAGE: ResolvedImage = { layers: [], env: {}, user: 'root', workdir: '/' };

/** The layers of images that are laid one over another, bottom to top. Throws if they are too many. */
export function stackOf(images: readonly (readonly string[])[]): string[] {
  const all: string[] = [];
  for (const layers of images) {
    const below = new Set(all);
    // What an image was built on stays where it is. Lifted, it would hide what lower images changed in it.
    const own = layers.findIndex((layer) => !below.has(layer));
    all.push(...(own < 0 ? layers.slice(-1) : layers.slice(own)));
  }
  // The kernel refuses a layer twice in one overlay. Its topmost copy hides all that a lower one holds.
  const stack = [...new Set(all.toReversed())].reverse();
  if (stack.length <= LIMITS.layers) return stack;
  throw failure(
    'unsupported',
    `The image and its layers make ${stack.length} layers; at most ${LIMITS.layers} can be stacked. Merge some.`,
  );
}

/** Names under which builds keep their steps. */
export const CACHE_PREFIX = 'cache:';

/** Only names that people chose keep layers from being collected. */
export const isChosenName = (name: string): boolean => !isContentName(name) && !name.startsWith(CACHE_PREFIX);

/** In the store, the names of every project but the root begin with this, after any `CACHE_PREFIX`. */
export const PROJECT_IMAGE_PREFIX = '@project/';

/** A name that a caller may point at an image. */
export const imageName = field.name
  .refine(
    (name) => !isContentName(name),
    'must not begin with "sha256:", which is for names made from content',
  )
  .refine(
    (name) =>
      ![PROJECT_IMAGE_PREFIX, CACHE_PREFIX + PROJECT_IMAGE_PREFIX].some((start) => name.startsWith(start)),
    `must not begin with "${PROJECT_IMAGE_PREFIX}", under which the store keeps projects' names`,
  )
  .refine((name) => name !== SCRATCH, `must not be "${SCRATCH}", which is the image without files`);

/** What is given replaces the image's own; `env` is laid over it. */
export const imageSettings = z.strictObject({
  env: field.env.nullish(),
  user: field.user.nullish(),
  workdir: field.path.nullish(),
});
export type ImageSettings = z.infer<typeof imageSettings>;

/** A `ResolvedImage`, as a caller read it from a history. */
export const imageContent = z.strictObject({
  layers: z.array(z.string().regex(/^sha256:[0-9a-f]{64}$/, 'must be a digest')).max(LIMITS.layers),
  env: field.env,
  user: field.systemText(256),
  workdir: field.path,
});

export const registryCredentials = z.strictObject({
  username: field.systemText(1024).min(1),
  password: field.systemText(16_384),
});
export type RegistryCredentials = z.infer<typeof registryCredentials>;

export interface ImageInfo extends ResolvedImage {
  readonly name: string;
  /** Its content name. Equal ids are equal images. */
  readonly id: string;
  /** Of its layers in the store, shared ones included. */
  readonly sizeBytes: number;
  readonly savedAtMs: number;
}

export interface FileChange {
  /** Absolute. Bytes that are not UTF-8 become U+FFFD. */
  readonly path: string;
  readonly change: 'added' | 'changed' | 'removed';
  /** What it is now, or was when it was removed. */
  readonly type: FileEntry['type'];
  /** 0 for all but files. */
  readonly sizeBytes: number;
  /** What changed. A link's target is its content. Times and extended attributes are not compared. */
  readonly aspects: readonly ('type' | 'content' | 'mode' | 'owner')[];
}

export interface ImageChanges {
  /** Each folder comes before what is in it, and names are in the order of their bytes. */
  readonly changes: readonly FileChange[];
  /** There are more than are listed. */
  readonly truncated: boolean;
}

/** What a collection took or, in a dry run, would take. */
export interface CollectionReport {
  readonly dryRun: boolean;
  readonly layers: number;
  readonly freedBytes: number;
  /** Content and cache names. */
  readonly records: number;
  /** Drafts, holds and index entries that nothing uses. */
  readonly leftovers: number;
  readonly keptLayers: number;
  readonly keptBytes: number;
  /** Of the kept layers, those that nothing names yet, and that work under way holds. */
  readonly heldLayers: number;
}
