// Builds an image with the client's public calls alone, so any host can, without root.
import { encode, sha256 } from '../../actors/protocol/codec.js';
import { errorFrom, failure, hasCode, RollboxError } from '../../actors/protocol/errors.js';
import { CACHE_PREFIX, contentName, type ImageInfo } from '../../actors/protocol/images.js';
import { takeSignal } from '../client/arguments.js';
import type { Client } from '../client/client.js';
import type { BuildOptions, BuildResult } from '../client/image-builder.js';
import { surveyCargo, type Cargo } from './cargo.js';
import { shortText } from './failure.js';
import { checkOptions, readInput, type CheckedOptions } from './input.js';
import type { Copy, Recipe, Step } from './recipe.js';
import { at } from './refusal.js';
import { beginsWithHost, spellingsOf } from './spellings.js';
import { Workbench } from './workbench.js';

/** Raise it, in both languages, when a step comes to mean something else. */
const CACHE_VERSION = 1;

export interface LayerBudget {
  /** Once the image has this many layers, all further steps share one. */
  readonly separate: number;
  /** A cached step with this many is not built upon, or edits ever further down would add a layer each. */
  readonly most: number;
}

/** Both leave room for toolkits and forks. */
const LAYER_BUDGET: LayerBudget = { separate: 64, most: 112 };

type CargoSource = (copy: Copy) => Cargo | Promise<Cargo>;

interface Planned extends Step {
  readonly cargo: Cargo | null;
}

function cacheName(parent: ImageInfo, { work, settings, cargo }: Planned): string {
  const id = contentName({ ...settings, layers: parent.layers });
  // The cargo's digest has the sources and the destination.
  const what = work?.kind === 'copy' ? [work.kind, work.owner, cargo?.digest] : work;
  return CACHE_PREFIX + sha256(encode([CACHE_VERSION, id, what]));
}

class Build {
  constructor(
    private readonly client: Client,
    private readonly options: CheckedOptions,
    private readonly signal: AbortSignal | null,
    private readonly budget: LayerBudget,
  ) {}

  async run(recipe: Recipe, cargoOf: CargoSource): Promise<BuildResult> {
    const { options, signal } = this;
    for (const text of recipe.notes) await options.onProgress?.({ kind: 'note', text });
    const base = await this.#base(recipe);
    const first = { env: base.env, user: base.user, workdir: base.workdir };
    const steps: Planned[] = [];
    for (const step of recipe.stepsOn(first)) {
      const { work, place } = step;
      const cargo = work?.kind === 'copy' ? await at(place, () => cargoOf(work)) : null;
      steps.push({ ...step, cargo });
    }

    const cached = options.cache === false ? [] : await this.#cachedImages(base, steps);
    const last = await this.#perform(steps, cached.length, cached.at(-1) ?? base);
    const image = await this.client.images.define({
      name: options.name,
      from: last.id,
      settings: steps.at(-1)?.settings ?? first,
      above: options.toolkit ? base.id : null,
      signal,
    });
    const count = (some: Planned[]): number => some.filter(({ work }) => work).length;
    return {
      ...image,
      stepsCached: count(steps.slice(0, cached.length)),
      stepsRun: count(steps.slice(cached.length)),
    };
  }

  /** By content, so that moving its name during the build changes nothing. */
  async #base({ from, place }: Recipe): Promise<ImageInfo> {
    const { images } = this.client;
    const { signal, options } = this;
    try {
      for (const name of spellingsOf(from)) {
        if (!(await images.find(name, { signal }))) continue;
        if (name !== from)
          await options.onProgress?.({ kind: 'note', text: `${from} is stored as ${name}.` });
        return await images.define({ from: name, signal });
      }
      if (beginsWithHost(from)) {
        await options.onProgress?.({ kind: 'note', text: `Importing ${from}.` });
        await images.import(from, { credentials: options.credentials, signal });
      }
      return await images.define({ from, signal });
    } catch (error) {
      if (!(error instanceof RollboxError)) throw error;
      if (hasCode(error, 'not-found') && !beginsWithHost(from)) {
        const move = 'Add it with "rollbox image import", or begin the reference with its registry.';
        throw failure('not-found', `${place}: ${error.message} ${move}`, { details: { place } });
      }
      throw errorFrom({ ...error.toJSON(), message: `${place}: ${error.message}` });
    }
  }

  /** The image after each of the first steps, for as far as the cache reaches. */
  async #cachedImages(base: ImageInfo, steps: readonly Planned[]): Promise<ImageInfo[]> {
    const found: ImageInfo[] = [];
    for (const step of steps) {
      const parent = found.at(-1) ?? base;
      let image = step.skipsCache ? null : parent;
      if (image && step.work)
        image = await this.client.images.find(cacheName(parent, step), { signal: this.signal });
      if (image === null) return found.filter(({ layers }) => layers.length < this.budget.most);
      found.push(image);
    }
    return found;
  }

  async #perform(steps: readonly Planned[], cachedCount: number, start: ImageInfo): Promise<ImageInfo> {
    const { client, options, signal } = this;
    const workbench = new Workbench(client, options, signal);
    let image = start;
    try {
      for (const [index, step] of steps.entries()) {
        const cached = index < cachedCount && step.work !== null;
        await options.onProgress?.({
          kind: 'step',
          number: index + 1,
          count: steps.length,
          text: shortText(step),
          cached,
        });
        for (const note of step.notes)
          await options.onProgress?.({ kind: 'note', text: `${step.place}: ${note}` });
        if (cached || step.work === null) continue;
        const snapshot = await workbench.perform(step, step.cargo, image.id);
        image = await client.images.define({
          name: cacheName(image, step),
          from: snapshot ?? image.id,
          signal,
        });
        // A snapshot has all that its sandbox has changed, so a sandbox that stays open adds no further layer.
        if (snapshot !== null && image.layers.length < this.budget.separate) await workbench.close();
      }
    } catch (error) {
      // If the node cannot be reached for this either, the sandbox expires by itself.
      await workbench.close().catch(() => {});
      throw error;
    }
    await workbench.close();
    return image;
  }
}

export async function buildImage(
  client: Client,
  given: BuildOptions,
  budget = LAYER_BUDGET,
): Promise<BuildResult> {
  const [signal, rest] = takeSignal(given, 'images.build');
  const options = checkOptions(rest);
  const { recipe, context } = await readInput(options);
  return new Build(client, options, signal, budget).run(recipe, (copy) => surveyCargo(context, copy, signal));
}

/** For steps and files that come from elsewhere than this machine's disk. */
export function buildRecipe(
  client: Client,
  recipe: Recipe,
  cargoOf: CargoSource,
  options: CheckedOptions,
  signal: AbortSignal | null,
): Promise<BuildResult> {
  return new Build(client, options, signal, LAYER_BUDGET).run(recipe, cargoOf);
}
