// Requests about images. Each sees the store as its project does.
import pLimit from 'p-limit';
import { collect } from '../cluster/collect.js';
import { errorFrom, failure } from '../protocol/errors.js';
import { contentName, isChosenName, stackOf, type ImageInfo } from '../protocol/images.js';
import { check } from '../protocol/check.js';
import { encode } from '../protocol/codec.js';
import { env as variables } from '../protocol/fields.js';
import { LIMITS } from '../protocol/limits.js';
import type { Request } from '../protocol/operations.js';
import type { ResolvedImage, SandboxOptions } from '../protocol/options.js';
import { keptImage } from '../runtime/kept-image.js';
import { ProjectImages } from '../runtime/project-images.js';
import { DEFAULT_WAIT_MS, lineOf, type Handler, type Parts } from './parts.js';

const LOOK_UPS_AT_ONCE = 8;
/** Creations that name one reference share the outcome of its import for this long, and so spare its registry. */
const IMPORT_SHARED_MS = 3000;

export function imagesOf({ context, supervisor }: Parts, project: string): ProjectImages {
  return new ProjectImages(context.images, supervisor.projects, project);
}

function allRequired(own: ProjectImages, names: readonly string[]): Promise<ResolvedImage[]> {
  return pLimit(LOOK_UPS_AT_ONCE).map(names, (name) => own.required(name));
}

async function compose(own: ProjectImages, request: Request<'image-define'>): Promise<ResolvedImage> {
  const { settings, above } = request;
  const from = await own.required(request.from);
  const added = await allRequired(own, request.layers ?? []);
  const omitted = new Set(above == null ? [] : (await own.required(above)).layers);
  return {
    layers: stackOf([from, ...added].map(({ layers }) => layers.filter((layer) => !omitted.has(layer)))),
    env: check(variables, { ...from.env, ...settings?.env }, 'variables of the image'),
    user: settings?.user ?? from.user,
    workdir: settings?.workdir ?? from.workdir,
  };
}

const find: Handler<'image-find'> = async (parts, project, { name }, holder) => {
  const own = imagesOf(parts, project);
  // Showing writes to the store, for a caller that may go on to use the image.
  return { image: await (holder?.readOnly ? own.find(name) : own.show(name)) };
};

const list: Handler<'image-list'> = async (parts, project, { all, after }) => {
  const { context } = parts;
  const { images, problems, next } = await context.images.list(after ?? null);
  for (const problem of problems) context.logger.warn({ problem }, 'left an image out of a list');
  const wanted = images.filter(({ name }) => all || isChosenName(name));
  return { images: await imagesOf(parts, project).among(wanted), next, node: context.node };
};

const remove: Handler<'image-remove'> = async (parts, project, { name }) => ({
  removed: await imagesOf(parts, project).remove(name),
});

const define: Handler<'image-define'> = (parts, project, request) => {
  const [{ images }, own] = [parts.context, imagesOf(parts, project)];
  return images.holding(async () => {
    const composed = await keptImage(images, () => compose(own, request));
    return { image: await own.save(request.name ?? contentName(composed), composed) };
  });
};

const restore: Handler<'image-restore'> = (parts, project, { image: content }) => {
  const [{ images }, own] = [parts.context, imagesOf(parts, project)];
  return images.holding(async () => {
    if (!(await own.mayRestore(content)))
      throw failure('not-found', `Project "${project}" has no sandbox or snapshot with that image.`);
    if (!(await images.keep(content.layers, [])))
      throw failure('not-found', 'A layer of that image is not in the store.');
    return { image: await own.save(contentName(content), content) };
  });
};

const changes: Handler<'image-changes'> = async (parts, project, request) => {
  const [{ images }, { jobs }, own] = [parts.context, parts, imagesOf(parts, project)];
  const layersOf = async (name: string): Promise<readonly string[]> =>
    (await keptImage(images, () => own.required(name))).layers;
  const key = `changes ${request.requestId}`;
  const progress = await jobs.follow(project, key, request.waitMs ?? DEFAULT_WAIT_MS, () =>
    images.holding(async () => {
      if (!images.changes) throw failure('unsupported', 'This node cannot compare images.');
      return images.changes(await layersOf(request.from), await layersOf(request.to), lineOf(parts, project));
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

const recipe: Handler<'image-recipe'> = async (parts, project, request) => {
  const [{ recipes }, { jobs }] = [parts.context, parts];
  if (!recipes) throw failure('unsupported', 'This node cannot read the steps of a build.');
  const { requestId, waitMs, offset, ...source } = request;
  const key = `recipe ${requestId}`;
  const progress = await jobs.follow(project, key, waitMs ?? DEFAULT_WAIT_MS, () =>
    recipes.read(source, lineOf(parts, project)),
  );
  if (progress.status !== 'done') return progress;
  const data = progress.result.subarray(offset ?? 0).subarray(0, LIMITS.chunkBytes);
  return { status: 'done', result: { data, sizeBytes: progress.result.length } };
};

const importImage: Handler<'image-import'> = async (parts, project, request) => {
  const { context, jobs } = parts;
  const { reference, name, credentials, requestId, waitMs } = request;
  if (!context.images.mayFetch(reference)) {
    throw failure(
      'denied',
      `Node ${context.node} may not import that. Give a reference that begins with its registry, as in ` +
        'registry.example.com/team/task:1, and allow the registry with "rollbox up --registries HOST". ' +
        'Or run "rollbox image import" on a node.',
    );
  }
  return jobs.follow(project, `import ${requestId}`, waitMs ?? DEFAULT_WAIT_MS, () =>
    imagesOf(parts, project).fetch(reference, name ?? reference, credentials ?? null),
  );
};

const prefetch: Handler<'image-prefetch'> = (parts, project, request) =>
  parts.jobs.follow(project, `prefetch ${request.requestId}`, request.waitMs ?? DEFAULT_WAIT_MS, async () => {
    const layers = (await allRequired(imagesOf(parts, project), request.names)).flatMap(
      (image) => image.layers,
    );
    return { readBytes: await parts.context.images.prefetch([...new Set(layers)]) };
  });

const gc: Handler<'image-gc'> = (
  { context, directory, jobs },
  project,
  { dryRun, forget, requestId, waitMs },
) =>
  jobs.follow(project, `gc ${requestId}`, waitMs ?? DEFAULT_WAIT_MS, () =>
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
  parts: Parts,
  project: string,
  { image, layers }: SandboxOptions,
  leftMs: () => number,
): Promise<boolean> {
  const [{ images }, { jobs }, own] = [parts.context, parts, imagesOf(parts, project)];
  const references = [image, ...(layers ?? [])].filter(
    (name): name is string => !!name && images.mayFetch(name),
  );
  if (references.length === 0) return true;
  const imported = await Promise.all(
    references.map(async (reference) => {
      if (await own.find(reference)) return true;
      const fetch = (): Promise<ImageInfo> => own.fetch(reference, reference, null);
      const progress = await jobs.follow(project, `named ${reference}`, leftMs(), fetch, IMPORT_SHARED_MS);
      if (progress.status === 'failed') throw errorFrom(progress.error);
      // The outcome may be an earlier creation's, and the name removed since.
      return progress.status === 'done' && (await own.find(reference)) !== null;
    }),
  );
  return !imported.includes(false);
}
