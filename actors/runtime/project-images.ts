// The layer store as one project sees it. Layers are shared by content; the names that lead to them are not.
//
// The root project's records have their plain names, and every other's a prefix. A project finds its own records,
// and the chosen names of the projects above it. An id works for it once it has a grant: a record of its own that
// has the same content, and so is collected together with the id.
import type { Images } from '../ports/images.js';
import type { ProjectJournal } from '../projects/journal.js';
import { failure, hasCode, type RollboxError } from '../protocol/errors.js';
import {
  CACHE_PREFIX,
  contentName,
  idsIn,
  isChosenName,
  isContentName,
  PROJECT_IMAGE_PREFIX,
  SCRATCH,
  SCRATCH_IMAGE,
  type ImageInfo,
  type RegistryCredentials,
} from '../protocol/images.js';
import { DEFAULTS } from '../protocol/limits.js';
import type { ResolvedImage, SandboxOptions } from '../protocol/options.js';
import { isDerivedId, ROOT_PROJECT } from '../protocol/projects.js';
import { keptImage } from './kept-image.js';

type Names = Pick<SandboxOptions, 'image' | 'layers'>;
type Resolver = { resolve(image: string, layers: readonly string[]): Promise<ResolvedImage> };

const STORED_NAME = new RegExp(`^(?:${CACHE_PREFIX})?${PROJECT_IMAGE_PREFIX}([\\w-]+)/(.*)$`, 's');

export function storedName(project: string, name: string): string {
  if (project === ROOT_PROJECT) return name;
  return `${isChosenName(name) ? '' : CACHE_PREFIX}${PROJECT_IMAGE_PREFIX}${project}/${name}`;
}

export function ownerOf(stored: string): { project: string; name: string } {
  const [, project = ROOT_PROJECT, name = stored] = STORED_NAME.exec(stored) ?? [];
  return { project, name };
}

function noSuchImage(name: string): RollboxError {
  return failure(
    'not-found',
    `There is no image named ${JSON.stringify(name)}. "rollbox image ls" lists them.`,
  );
}

/** Points a name of the project's, and the image's id, at layers that are in the store. */
export async function saveFor(
  images: Images,
  project: string,
  name: string,
  image: ResolvedImage,
): Promise<ImageInfo> {
  if (project !== ROOT_PROJECT && !isContentName(name))
    await saveFor(images, project, contentName(image), image);
  return { ...(await images.save(storedName(project, name), image)), name };
}

export class ProjectImages {
  private readonly isRoot: boolean;

  constructor(
    private readonly images: Images,
    private readonly projects: ProjectJournal,
    private readonly project: string,
  ) {
    this.isRoot = project === ROOT_PROJECT;
  }

  async find(name: string): Promise<ImageInfo | null> {
    const image = await this.locate(name);
    return image && { ...image, name };
  }

  /** The same, for a caller that may come back with the id. A name that keeps nothing is lent until then. */
  async show(name: string): Promise<ImageInfo | null> {
    const image = await this.locate(name);
    if (!image) return null;
    if (isChosenName(name)) await this.grant(image);
    else if (!(await this.images.lend(image))) return null;
    return isChosenName(name) ? { ...image, name } : this.find(name);
  }

  async required(name: string): Promise<ResolvedImage> {
    const image = name === SCRATCH ? SCRATCH_IMAGE : await this.find(name);
    if (!image) throw noSuchImage(name);
    return image;
  }

  /** Of a page of the store's records, those that the project can use, under its names for them. */
  async among(records: readonly ImageInfo[]): Promise<ImageInfo[]> {
    const lineage = await this.lineage();
    const visible: ImageInfo[] = [];
    for (const record of records) {
      const { project, name } = ownerOf(record.name);
      const inherited = project !== this.project && isChosenName(name) && lineage.includes(project);
      // A nearer project's name hides it.
      if (project === this.project || (inherited && (await this.locate(name))?.name === record.name))
        visible.push({ ...record, name });
    }
    return visible;
  }

  /** A name that keeps nothing is lent. */
  async save(name: string, image: ResolvedImage): Promise<ImageInfo> {
    const saved = await saveFor(this.images, this.project, name, image);
    if (!isChosenName(name)) await this.images.lend({ ...saved, name: storedName(this.project, name) });
    return saved;
  }

  async remove(name: string): Promise<boolean> {
    if (STORED_NAME.test(name)) return false;
    if (await this.images.remove(storedName(this.project, name))) return true;
    if (this.isRoot || !isChosenName(name) || !(await this.locate(name))) return false;
    throw failure(
      'denied',
      `The image ${JSON.stringify(name)} belongs to a project above "${this.project}".`,
    );
  }

  async fetch(reference: string, name: string, credentials: RegistryCredentials | null): Promise<ImageInfo> {
    const line = this.projects.tree.lineOf(this.project);
    const image = await this.images.fetch(reference, storedName(this.project, name), credentials, line);
    await this.grant(image);
    return { ...image, name };
  }

  /** Whether it may have these layers. Knowing their digests is not enough. */
  async mayRestore(content: ResolvedImage): Promise<boolean> {
    return (await this.hasGrant(contentName(content))) || this.isUnfenced();
  }

  /** What `resolver` makes of the names that a sandbox or a call gives. */
  async resolve(resolver: Resolver, { image, layers }: Names): Promise<ResolvedImage> {
    if (this.isRoot) return resolver.resolve(image ?? DEFAULTS.image, layers ?? []);
    const names = [image ?? DEFAULTS.image, ...(layers ?? [])];
    const stored = await Promise.all(names.map((name) => this.nameToResolve(name)));
    try {
      return await resolver.resolve(stored[0] as string, stored.slice(1));
    } catch (error) {
      if (!hasCode(error, 'not-found')) throw error;
      // The store's own message lists other projects' names.
      const found = await Promise.all(names.map(async (name) => name === SCRATCH || this.locate(name)));
      const missing = names[found.indexOf(null)];
      if (missing !== undefined) throw noSuchImage(missing);
      throw failure('unavailable', 'An image appeared while it was looked up. Try again.');
    }
  }

  /** Inside `images.holding`: the image of a new sandbox, held against collection. A branch can restore it later. */
  async keepFor(resolver: Resolver, options: Names, forked?: ResolvedImage): Promise<ResolvedImage> {
    const ids = idsIn(options).flatMap((id) => [...new Set([id, storedName(this.project, id)])]);
    const image = await keptImage(this.images, async () => forked ?? this.resolve(resolver, options), ids);
    await this.grant(image);
    return image;
  }

  private async grant(image: ResolvedImage): Promise<void> {
    const id = contentName(image);
    if (!(await this.hasGrant(id))) await saveFor(this.images, this.project, id, image);
  }

  private async hasGrant(id: string): Promise<boolean> {
    return this.isRoot || (await this.images.find(storedName(this.project, id))) !== null;
  }

  /** A plain id without a record has no credentials, and may have snapshots from before there were grants. */
  private async isUnfenced(): Promise<boolean> {
    const unrecorded = (): boolean => !isDerivedId(this.project) && !this.projects.tree.get(this.project);
    if (unrecorded()) await this.projects.refresh();
    return unrecorded();
  }

  /** Itself first, and the root last. */
  private async lineage(): Promise<string[]> {
    const { project, projects } = this;
    if (isDerivedId(project) && !projects.tree.account(project)) await projects.refresh();
    return projects.tree.account(project)?.lineage.map(({ id }) => id) ?? [project, ROOT_PROJECT];
  }

  /** The record that a name leads to, under its name in the store. */
  private async locate(name: string): Promise<ImageInfo | null> {
    if (STORED_NAME.test(name)) return null;
    for (const project of isChosenName(name) ? await this.lineage() : [this.project]) {
      const image = await this.images.find(storedName(project, name));
      if (image) return image;
    }
    return isContentName(name) && !this.isRoot && (await this.isUnfenced()) ? this.images.find(name) : null;
  }

  /** A resolver looks twice at a shared store, so a name that is not found yet goes to it as the project's own. */
  private async nameToResolve(name: string): Promise<string> {
    if (name === SCRATCH) return name;
    if (STORED_NAME.test(name)) throw noSuchImage(name);
    const record = await this.locate(name);
    return record?.name ?? (name === DEFAULTS.image ? name : storedName(this.project, name));
  }
}
