// Templates as names in the image store. "e2b/NAME:TAG" is a built image, and "e2b/NAME" has no files and lists the tags.
import { z } from 'zod';
import { failure } from '../../../actors/protocol/errors.js';
import { CACHE_PREFIX, SCRATCH, type ImageInfo } from '../../../actors/protocol/images.js';
import type { Client } from '../../client/client.js';

export const DEFAULT_TAG = 'default';
export const TAGS_MAX = 256;
/** An image has nowhere but its variables for what only E2B knows about it. */
export const TRAITS_VARIABLE = 'E2B_TEMPLATE_TRAITS';

const UUID = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/;

export const templateName = z
  .string()
  .toLowerCase()
  .regex(/^[a-z0-9_-]{1,128}$/, 'must be 1 to 128 letters, digits, "-" and "_"');
export const tagName = z
  .string()
  .toLowerCase()
  .regex(/^[a-z0-9._-]{1,128}$/, 'must be 1 to 128 letters, digits, ".", "-" and "_"')
  .refine((tag) => !UUID.test(tag), "must not look like a build's id");

/** What a sandbox gets from its template beside the image. */
export interface Traits {
  readonly buildId: string;
  readonly cpus: number | null;
  readonly memoryMb: number | null;
  readonly startCommand: string | null;
  readonly readyCommand: string | null;
}

export interface Template extends Traits, Pick<ImageInfo, 'env' | 'user' | 'workdir' | 'savedAtMs'> {
  readonly templateId: string;
  /** The image's name in the store. */
  readonly image: string;
}

const indexName = (name: string): string => `e2b/${name}`;
/** A build that no tag names any more may be collected. */
const imageName = (name: string, tag: string): string =>
  `${UUID.test(tag) ? CACHE_PREFIX : ''}${indexName(name)}:${tag}`;

/** "NAME" or "NAME:TAG". */
export function splitReference(reference: string): [name: string, tag: string | null] {
  const at = reference.indexOf(':');
  return at < 0 ? [reference, null] : [reference.slice(0, at), reference.slice(at + 1)];
}

/** Null if there is no such template. */
export async function tagsOf(client: Client, name: string): Promise<string[] | null> {
  const index = await client.images.find(indexName(name));
  return index && (index.env.TAGS ?? '').split(' ').filter(Boolean);
}

async function tagged(client: Client, name: string, tag: string): Promise<Template | null> {
  const image = await client.images.find(imageName(name, tag));
  const traits = image?.env[TRAITS_VARIABLE];
  if (!image || !traits) return null;
  const { env, user, workdir, savedAtMs } = image;
  return {
    ...(JSON.parse(traits) as Traits),
    templateId: name,
    image: image.name,
    env,
    user,
    workdir,
    savedAtMs,
  };
}

export async function taggedBuilds(
  client: Client,
  name: string,
  tags: string[],
): Promise<Map<string, Template>> {
  const builds = new Map<string, Template>();
  for (const tag of tags) {
    const template = await tagged(client, name, tag);
    if (template) builds.set(tag, template);
  }
  return builds;
}

/** By name, with a tag or a build's id after a colon. Null if no template has the name. */
export async function findTemplate(client: Client, reference: string): Promise<Template | null> {
  const [name, given] = splitReference(reference.toLowerCase());
  const tags = templateName.safeParse(name).success ? await tagsOf(client, name) : null;
  if (!tags) return null;
  const tag = given ?? DEFAULT_TAG;
  const template =
    (await tagged(client, name, tag)) ??
    [...(await taggedBuilds(client, name, tags)).values()].find(({ buildId }) => buildId === tag);
  if (template) return template;
  // Harbor looks for these words.
  throw failure('not-found', `tag '${tag}' does not exist for template '${name}'`);
}

/** The store has no conditional write. So one change at a time leaves this node, and each reads its own back. */
const changes = new Map<string, Promise<void>>();

function changeTags(client: Client, name: string, change: (tags: string[]) => string[]): Promise<void> {
  const apply = async (): Promise<void> => {
    for (;;) {
      const before = await tagsOf(client, name);
      const after = [...new Set(change(before ?? []))].sort();
      if (before?.join(' ') === after.join(' ')) return;
      await client.images.define({
        name: indexName(name),
        from: SCRATCH,
        settings: { env: { TAGS: after.join(' ') } },
      });
    }
  };
  const applied = (changes.get(name) ?? Promise.resolve()).then(apply, apply);
  changes.set(name, applied);
  return applied.finally(() => changes.get(name) === applied && changes.delete(name));
}

export async function assignTags(
  client: Client,
  name: string,
  image: string,
  tags: readonly string[],
): Promise<void> {
  const count = new Set([...((await tagsOf(client, name)) ?? []), ...tags]).size;
  if (count > TAGS_MAX) throw failure('invalid', `A template has at most ${TAGS_MAX} tags. Remove some.`);
  for (const tag of tags) await client.images.define({ name: imageName(name, tag), from: image });
  await changeTags(client, name, (known) => [...known, ...tags]);
}

export async function removeTags(client: Client, name: string, tags: readonly string[]): Promise<void> {
  for (const tag of tags) await client.images.remove(imageName(name, tag));
  await changeTags(client, name, (known) => known.filter((tag) => !tags.includes(tag)));
}

export async function publish(
  client: Client,
  name: string,
  tags: readonly string[],
  image: string,
  traits: Traits,
): Promise<void> {
  const settings = { env: { [TRAITS_VARIABLE]: JSON.stringify(traits) } };
  const build = await client.images.define({ name: imageName(name, traits.buildId), from: image, settings });
  await assignTags(client, name, build.name, tags);
}

/** False if there was none. Its sandboxes go on. */
export async function removeTemplate(client: Client, name: string): Promise<boolean> {
  const tags = templateName.safeParse(name).success ? await tagsOf(client, name) : null;
  if (!tags) return false;
  for (const tag of tags) await client.images.remove(imageName(name, tag));
  return (await client.images.remove(indexName(name))).removed;
}
