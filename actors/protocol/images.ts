// Images as callers see them.
import { z } from 'zod';
import { encode, sha256 } from './codec.js';
import * as field from './fields.js';
import type { ResolvedImage } from './options.js';

/** A name that Rollbox makes from content. It can never point at anything else. */
export function contentName({ layers, env, user, workdir }: ResolvedImage): string {
  const variables = Object.entries(env).sort(([left], [right]) => (left < right ? -1 : 1));
  return `sha256:${sha256(encode([layers, variables, user, workdir]))}`;
}

export const isContentName = (name: string): boolean => name.startsWith('sha256:');

/** Names under which builds keep their steps. */
export const CACHE_PREFIX = 'cache:';

/** Only names that people chose keep layers from being collected. */
export const isChosenName = (name: string): boolean => !isContentName(name) && !name.startsWith(CACHE_PREFIX);

/** A name that a caller may point at an image. */
export const imageName = field.name.refine(
  (name) => !isContentName(name),
  'must not begin with "sha256:", which is for names made from content',
);

/** What is given replaces the image's own; `env` is laid over it. */
export const imageSettings = z.strictObject({
  env: field.env.nullish(),
  user: field.user.nullish(),
  workdir: field.path.nullish(),
});
export type ImageSettings = z.infer<typeof imageSettings>;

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
