// Images in a folder: an OCI layout, or what "docker save" puts in its archive.
import { readFile, realpath, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { z } from 'zod';
import { failure } from '../../../actors/protocol/errors.js';
import { hexOf } from '../store.js';
import type { Job } from './job.js';
import {
  type Descriptor,
  findManifest,
  indexSchema,
  parseConfig,
  parseDocument,
  verified,
} from './manifests.js';
import { type Source, nothingToDownload } from './source.js';
import { decompressed } from './streams.js';

const savedImages = z
  .array(
    z.object({ Config: z.string(), RepoTags: z.array(z.string()).nullish(), Layers: z.array(z.string()) }),
  )
  .min(1);

export interface Layout {
  /** Without links in it. */
  readonly folder: string;
  /** Links must stay inside a folder that came out of an archive. Build tools link the user's own to their caches. */
  readonly confined: boolean;
  /** Which of several images. */
  readonly tag: string | null;
  /** For an image that has none. */
  readonly name: string;
}

async function findFile({ folder, confined }: Layout, name: string): Promise<string | null> {
  const path = await realpath(join(folder, name)).catch(() => null);
  if (!path || (confined && !path.startsWith(`${folder}/`))) return null;
  return (await stat(path)).isFile() ? path : null;
}

async function requireFile(layout: Layout, name: string): Promise<string> {
  const path = await findFile(layout, name);
  if (path) return path;
  throw failure('invalid', `It is incomplete: it holds no file ${JSON.stringify(name)}.`);
}

async function readDocument(job: Job, layout: Layout, name: string): Promise<Buffer> {
  const path = await requireFile(layout, name);
  if ((await stat(path)).size <= job.limits.documentBytes) return readFile(path);
  throw failure('invalid', `Its ${name} has more than ${job.limits.documentBytes} bytes.`);
}

/** Those that have the tag, or all if they are one image. Several are then its platforms. */
function choose<T>(images: readonly T[], namesOf: (image: T) => string[], tag: string | null): T[] {
  const fits = (name: string): boolean =>
    name === tag || name.endsWith(`:${tag}`) || name.endsWith(`/${tag}`);
  const chosen = images.filter((image) => tag === null || namesOf(image).some(fits));
  const known = [...new Set(images.flatMap(namesOf))].slice(0, 20).join(', ') || 'none';
  if (chosen.length === 0)
    throw failure('not-found', `It holds no image ${tag ?? 'at all'}. Its names: ${known}.`);
  if (new Set(chosen.map((image) => namesOf(image)[0])).size === 1) return chosen;
  throw failure('invalid', `It holds several images. Choose one, as in PATH:NAME. Its names: ${known}.`);
}

async function sourceOf(
  job: Job,
  layout: Layout,
  name: string,
  config: Buffer,
  files: string[],
): Promise<Source> {
  const { ids, settings } = parseConfig(job, config, files.length);
  const paths = await Promise.all(files.map((file) => requireFile(layout, file)));
  const layers = paths.map((path, index) => ({ id: ids[index]!, open: () => decompressed(path) }));
  return { name, settings, layers, download: nothingToDownload };
}

async function openOci(job: Job, layout: Layout): Promise<Source> {
  const blob = (digest: string): string => `blobs/sha256/${hexOf(digest)}`;
  const read = (digest: string): Promise<Buffer> => readDocument(job, layout, blob(digest));
  const namesOf = ({ annotations }: Descriptor): string[] =>
    ['io.containerd.image.name', 'org.opencontainers.image.ref.name'].flatMap(
      (key) => annotations?.[key] ?? [],
    );
  const index = parseDocument('index.json', indexSchema, await readDocument(job, layout, 'index.json'));
  const manifests = choose(index.manifests, namesOf, layout.tag);
  const { config, layers } = await findManifest(job, Buffer.from(JSON.stringify({ manifests })), read);
  const bytes = verified('configuration', await read(config.digest), config.digest);
  // A bare tag, such as "latest", would be a poor name.
  const [own] = namesOf(manifests[0]!);
  const name =
    own && /[:/]/.test(own) ? own : layout.name && [layout.name, layout.tag].filter(Boolean).join(':');
  return sourceOf(
    job,
    layout,
    name,
    bytes,
    layers.map(({ digest }) => blob(digest)),
  );
}

/** Null if the folder holds no image, and so is itself a tree of files. */
export async function openLayout(job: Job, layout: Layout): Promise<Source | null> {
  // Newer releases of Docker write both forms, and only this one is sure to name blobs that are there.
  const images = await readDocument(job, layout, 'manifest.json')
    .then((bytes) => parseDocument('manifest.json', savedImages, bytes))
    .catch(() => null);
  if (images) {
    const [image, ...others] = choose(images, ({ RepoTags }) => RepoTags ?? [], layout.tag);
    if (others.length > 0) throw failure('invalid', 'It holds several images without names. Save one alone.');
    const config = await readDocument(job, layout, image!.Config);
    const hex = /([0-9a-f]{64})(\.json)?$/.exec(image!.Config)?.[1];
    if (hex) verified('configuration', config, `sha256:${hex}`);
    const name = image!.RepoTags?.find((name) => name.endsWith(layout.tag ?? '')) ?? layout.name;
    return sourceOf(job, layout, name, config, image!.Layers);
  }
  if (await findFile(layout, 'oci-layout')) return openOci(job, layout);
  if ((await findFile(layout, 'repositories')) && (await findFile(layout, 'manifest.json'))) {
    throw failure('invalid', 'It looks like the output of "docker save", but its manifest.json is damaged.');
  }
  return null;
}
