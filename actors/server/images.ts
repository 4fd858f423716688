// Requests about images. Names belong to the store, and so to no project.
import pLimit from 'p-limit';
import { collect } from '../cluster/collect.js';
import type { Images } from '../ports/images.js';
import { errorFrom, failure } from '../protocol/errors.js';
import {
  contentName,
  isChosenName,
  SCRATCH,
  SCRATCH_IMAGE,
  stackOf,
  type ImageInfo,
} from '../protocol/images.js';
import { check } from '../protocol/check.js';
import { encode } from '../protocol/codec.js';
import { env as variables } from '../protocol/fields.js';
import { LIMITS } from '../protocol/limits.js';
import type { Request } from '../protocol/operations.js';
import type { ResolvedImage, SandboxOptions } from '../protocol/options.js';
import { keptImage } from '../runtime/kept-image.js';
import { DEFAULT_WAIT_MS, type Handler, type Parts } from './parts.js';

const LOOK_UPS_AT_ONCE = 8;
/** Creations that name one reference share the outcome of its import for this long, and so spare its registry. */
const IMPORT_SHARED_MS = 3000;

async function required(images: Images, name: string): Promise<ResolvedImage> {
  const image = name === SCRATCH ? SCRATCH_IMAGE : await images.find(name);
  if (image) return image;
  throw failure(
    'not-found',
    `There is no image named ${JSON.stringify(name)}. "rollbox image ls" lists them.`,
  );
}

function allRequired(images: Images, names: readonly string[]): Promise<ResolvedImage[]> {
  return pLimit(LOOK_UPS_AT_ONCE).map(names, (name) => required(images, name));
}

/** A name that keeps nothing is lent, so that it is still there when the caller's next request uses it. */
async function lent(images: Images, image: ImageInfo): Promise<ImageInfo | null> {
  if (isChosenName(image.name)) return image;
  return (await images.lend(image)) ? images.find(image.name) : null;
}

async function compose(images: Images, request: Request<'image-define'>): Promise<ResolvedImage> {
  const { settings, above } = request;
  const from = await required(images, request.from);
  const added = await allRequired(images, request.layers ?? []);
  const omitted = new Set(above == null ? [] : (await required(images, above)).layers);
  return {
    layers: stackOf([from, ...added].map(({ layers }) => layers.filter((layer) => !omitted.has(layer)))),
    env: check(variables, { ...from.env, ...settings?.env }, 'variables of the image'),
    user: settings?.user ?? from.user,
    workdir: settings?.workdir ?? from.workdir,
  };
}

const find: Handler<'image-find'> = async ({ context: { images } }, _project, { name }) => {
  const image = await images.find(name);
  return { image: image && (await lent(images, image)) };
};

const list: Handler<'image-list'> = async ({ context }, _project, { all, after }) => {
  const { images, problems, next } = await context.images.list(after ?? null);
  for (const problem of problems) context.logger.warn({ problem }, 'left an image out of a list');
  return { images: images.filter(({ name }) => all || isChosenName(name)), next, node: context.node };
};

const remove: Handler<'image-remove'> = async ({ context }, _project, { name }) => ({
  removed: await context.images.remove(name),
});

const define: Handler<'image-define'> = ({ context: { images } }, _project, request) =>
  images.holding(async () => {
    const composed = await keptImage(images, () => compose(images, request));
    const image = await images.save(request.name ?? contentName(composed), composed);
    if (!isChosenName(image.name)) await images.lend(image);
    return { image };
  });

const restore: Handler<'image-restore'> = ({ context: { images } }, _project, { image: content }) =>
  images.holding(async () => {
    if (!(await images.keep(content.layers, [])))
      throw failure('not-found', 'A layer of that image is not in the store.');
    const image = await images.save(contentName(content), content);
    await images.lend(image);
    return { image };
  });

const changes: Handler<'image-changes'> = async ({ context: { images }, jobs }, project, request) => {
  const layersOf = async (name: string): Promise<readonly string[]> =>
    (await keptImage(images, () => required(images, name))).layers;
  const key = `changes ${project} ${request.requestId}`;
  const progress = await jobs.follow(key, request.waitMs ?? DEFAULT_WAIT_MS, () =>
    images.holding(async () => {
      if (!images.changes) throw failure('unsupported', 'This node cannot compare images.');
      return images.changes(await layersOf(request.from), await layersOf(request.to));
    }),
  );
  if (progress.status !== 'done') return progress;
  const { changes: all, truncated } = progress.result;
  const first = request.after ?? 0;
  let end = first;
  for (let sizeBytes = 0; end < all.length && sizeBytes < LIMITS.chunkBytes; end++)
    sizeBytes += encode(all[end]).length;
  const next = end < all.length ? end : null;
  return { status: 'done', result: { changes: all.slice(first, end), truncated, next } };
};

const recipe: Handler<'image-recipe'> = async ({ context: { recipes }, jobs }, project, request) => {
  if (!recipes) throw failure('unsupported', 'This node cannot read the steps of a build.');
  const { requestId, waitMs, offset, ...source } = request;
  const key = `recipe ${project} ${requestId}`;
  const progress = await jobs.follow(key, waitMs ?? DEFAULT_WAIT_MS, () => recipes.read(source));
  if (progress.status !== 'done') return progress;
  const data = progress.result.subarray(offset ?? 0).subarray(0, LIMITS.chunkBytes);
  return { status: 'done', result: { data, sizeBytes: progress.result.length } };
};

const importImage: Handler<'image-import'> = async ({ context, jobs }, project, request) => {
  const { reference, name, credentials, requestId, waitMs } = request;
  if (!context.images.mayFetch(reference)) {
    throw failure(
      'denied',
      `Node ${context.node} may not import that. Give a reference that begins with its registry, as in ` +
        'registry.example.com/team/task:1, and allow the registry with "rollbox up --registries HOST". ' +
        'Or run "rollbox image import" on a node.',
    );
  }
  return jobs.follow(`import ${project} ${requestId}`, waitMs ?? DEFAULT_WAIT_MS, () =>
    context.images.fetch(reference, name ?? reference, credentials ?? null),
  );
};

const prefetch: Handler<'image-prefetch'> = ({ context: { images }, jobs }, project, request) =>
  jobs.follow(`prefetch ${project} ${request.requestId}`, request.waitMs ?? DEFAULT_WAIT_MS, async () => {
    const layers = (await allRequired(images, request.names)).flatMap((image) => image.layers);
    return { readBytes: await images.prefetch([...new Set(layers)]) };
  });

const gc: Handler<'image-gc'> = (
  { context, directory, jobs },
  project,
  { dryRun, forget, requestId, waitMs },
) =>
  jobs.follow(`gc ${project} ${requestId}`, waitMs ?? DEFAULT_WAIT_MS, () =>
    collect(context, {
      dryRun: dryRun ?? false,
      forget: forget ?? [],
      ruleOutStaleReads: () => directory.ruleOutStaleReads(),
    }),
  );

export const IMAGE_HANDLERS = {
  'image-find': find,
  'image-list': list,
  'image-remove': remove,
  'image-define': define,
  'image-restore': restore,
  'image-changes': changes,
  'image-recipe': recipe,
  'image-import': importImage,
  'image-prefetch': prefetch,
  'image-gc': gc,
};

/** Imports the references that a creation names, that the store lacks and the node may fetch. False until it has. */
export async function importNamed(
  { context: { images }, jobs }: Parts,
  { image, layers }: SandboxOptions,
  leftMs: () => number,
): Promise<boolean> {
  const references = [image, ...(layers ?? [])].filter(
    (name): name is string => !!name && images.mayFetch(name),
  );
  if (references.length === 0) return true;
  const imported = await Promise.all(
    references.map(async (reference) => {
      if (await images.find(reference)) return true;
      const fetch = (): Promise<ImageInfo> => images.fetch(reference, reference, null);
      const progress = await jobs.follow(`named ${reference}`, leftMs(), fetch, IMPORT_SHARED_MS);
      if (progress.status === 'failed') throw errorFrom(progress.error);
      // The outcome may be an earlier creation's, and the name removed since.
      return progress.status === 'done' && (await images.find(reference)) !== null;
    }),
  );
  return !imported.includes(false);
}
