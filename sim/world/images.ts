import {
  ABANDONED_MS,
  LOAN_MS,
  type ImagePage,
  type Images,
  type Items,
  type Sweeper,
} from '../../actors/ports/images.js';
import { failure, hasCode } from '../../actors/protocol/errors.js';
import { contentName, type ImageInfo } from '../../actors/protocol/images.js';
import type { ResolvedImage } from '../../actors/protocol/options.js';
import { BASE_IMAGE, digestOf, type Hold, type Layer, type LayerStore, type Named } from './layers.js';
import type { SimProcess } from './process.js';
import type { SimWorld } from './world.js';

const LAYER_BYTES = 4096;
const PAGE_NAMES = 4;

function infoOf(name: string, { image, savedAtMs }: Named): ImageInfo {
  const { layers, env, user, workdir } = image;
  const sizeBytes = layers.length * LAYER_BYTES;
  return { layers, env, user, workdir, name, id: contentName(image), sizeBytes, savedAtMs };
}

/**
 * One daemon's way to the layer store. Each file operation of the real store is a call of its own here, which may take
 * effect after it has timed out, or after the daemon's death.
 */
export class SimImages implements Images {
  readonly sweeper: Sweeper = {
    layers: () =>
      this.call(({ layers }) => [...layers].map((digest) => ({ digest, sizeBytes: LAYER_BYTES }))),
    held: () => this.call((store) => store.held(this.world.nowMs)),
    strangers: () =>
      this.call(({ clusters }) =>
        [...clusters]
          .filter((one) => one !== this.cluster)
          .map((one) => ({ cluster: one, description: one })),
      ),
    forget: (other) => this.call(({ clusters }) => void (other !== this.cluster && clusters.delete(other))),
    condemn: (run, items) => this.call((store) => store.condemn(run, items)),
    take: (run, kind, item) => this.call((store) => store.take(run, kind, item)),
    dismiss: (run) => this.call(({ condemned }) => void condemned.delete(run)),
    tidy: (dryRun) => this.call((store) => store.tidy(this.world.nowMs, dryRun)),
  };
  private scopes = 0;
  private readonly open = new Set<number>();
  /** With the newest scope that may be counting on each. */
  private readonly holds = new Map<Hold, number>();

  constructor(
    private readonly world: SimWorld,
    private readonly process: SimProcess,
    private readonly cluster = 'simulated',
  ) {}

  find(name: string): Promise<ImageInfo | null> {
    return this.call(({ names }) => (names.has(name) ? infoOf(name, names.get(name)!) : null));
  }

  list(after: string | null): Promise<ImagePage> {
    return this.call(({ names }) => {
      const rest = [...names.keys()].filter((name) => after === null || name > after).sort();
      const images = rest.slice(0, PAGE_NAMES).map((name) => infoOf(name, names.get(name)!));
      return { images, problems: [], next: rest.length > PAGE_NAMES ? images.at(-1)!.name : null };
    });
  }

  save(name: string, { layers, env, user, workdir }: ResolvedImage): Promise<ImageInfo> {
    const named = { image: { layers, env, user, workdir }, savedAtMs: this.process.nowMs() };
    const id = contentName(named.image);
    return this.holding(async () => {
      const hold = await this.hold({ layers, names: [name, id] });
      try {
        if (!(await this.call((store) => store.has(layers))))
          throw failure('layer-unreadable', `A layer of "${name}" is missing from the store.`);
        for (const one of new Set([id, name])) await this.call((store) => store.name(one, named));
      } catch (error) {
        // The record may yet be written, so its hold is left to lapse.
        if (hold && hasCode(error, 'unavailable')) this.abandon(hold);
        throw error;
      }
      return infoOf(name, named);
    });
  }

  remove(name: string): Promise<boolean> {
    return this.call(({ names }) => names.delete(name));
  }

  mayFetch(): boolean {
    return false;
  }

  fetch(reference: string): Promise<ImageInfo> {
    return Promise.reject(failure('unsupported', `No registry is simulated, so "${reference}" is in none.`));
  }

  prefetch(layers: readonly string[]): Promise<number> {
    return this.call(() => layers.length * LAYER_BYTES);
  }

  async holding<T>(work: () => Promise<T>): Promise<T> {
    const scope = ++this.scopes;
    this.open.add(scope);
    try {
      return await work();
    } finally {
      this.open.delete(scope);
      const [oldest = Infinity] = this.open;
      for (const [hold, newest] of this.holds) if (newest < oldest) this.release(hold);
    }
  }

  async keep(layers: readonly string[], names: readonly string[]): Promise<boolean> {
    // Nobody removes the name `base`, and the scale scenario would pay for a hold with each creation.
    if (layers !== BASE_IMAGE.layers || names.length > 0) await this.hold({ layers, names });
    return this.call((store) => store.clusters.add(this.cluster) && store.has(layers));
  }

  async lend({ name, id, layers }: ImageInfo): Promise<boolean> {
    const items = { layers, names: [name, id] };
    await this.place({ items, untilMs: this.world.nowMs + LOAN_MS, owner: null });
    return this.call((store) => store.has(layers));
  }

  /** What a backend does with a packed layer. */
  async add(layer: Layer): Promise<string> {
    const digest = digestOf(layer);
    await this.hold({ layers: [digest], names: [] });
    if (!(await this.call((store) => store.has([digest])))) await this.call((store) => store.add(layer));
    return digest;
  }

  /** Outside `holding` it does nothing. */
  private async hold(items: Items): Promise<Hold | null> {
    if (this.open.size === 0) return null;
    const hold = { items, untilMs: this.world.nowMs + ABANDONED_MS, owner: this.process };
    this.holds.set(hold, this.scopes);
    await this.place(hold);
    return hold;
  }

  private async place(hold: Hold): Promise<void> {
    await this.call((store) => store.holds.add(hold));
    await this.call((store) => store.reprieve(hold.items));
  }

  private abandon(hold: Hold): void {
    this.holds.delete(hold);
    hold.owner = null;
  }

  private release(hold: Hold): void {
    this.abandon(hold);
    this.call((store) => store.holds.delete(hold)).catch(() => {}); // Then it lapses.
  }

  private call<T>(act: (store: LayerStore) => T): Promise<T> {
    const { world, process } = this;
    world.work.add('layer store');
    const delayMs = world.delayMs() + (world.strikes('layer-call-late') ? world.lateMs() : 0);
    return new Promise((resolve, reject) => {
      const deadlineMs = world.nowMs + world.costs.storeTimeoutMs;
      const timeOut = (): void => {
        const away = failure('unavailable', 'The layer store does not answer.');
        process.enter(deadlineMs - world.nowMs, () => reject(away));
      };
      const inTime = world.nowMs + delayMs < deadlineMs;
      if (!inTime) timeOut();
      world.scheduler.after(delayMs, () => {
        if (!world.layers.up) return inTime ? timeOut() : undefined;
        const value = act(world.layers);
        if (inTime) process.enter(world.delayMs(), () => resolve(value));
      });
    });
  }
}
