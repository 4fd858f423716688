import type { Images } from '../../actors/ports/images.js';
import { failure, type RollboxError } from '../../actors/protocol/errors.js';
import { contentName, SCRATCH_IMAGE, type ImageInfo } from '../../actors/protocol/images.js';
import type { ResolvedImage } from '../../actors/protocol/options.js';
import type { LayerStore, Named } from './layers.js';
import type { SimProcess } from './process.js';
import type { SimWorld } from './world.js';

const LAYER_BYTES = 4096;

export const storeAway = (): RollboxError => failure('unavailable', 'The layer store does not answer.');

function notSimulated(): never {
  throw failure('unsupported', 'Collection is not simulated.');
}

function infoOf(name: string, { image, savedAtMs }: Named): ImageInfo {
  return { ...image, name, id: contentName(image), sizeBytes: image.layers.length * LAYER_BYTES, savedAtMs };
}

/** One daemon's way to the layer store. A call may take effect after it has timed out, or after the daemon's death. */
export class SimImages implements Images {
  constructor(
    private readonly world: SimWorld,
    private readonly process: SimProcess,
  ) {}

  find(name: string): Promise<ImageInfo | null> {
    return this.call((store) => {
      const named = store.names.get(name);
      return named && store.holds(named.image) ? infoOf(name, named) : null;
    });
  }

  save(name: string, image: ResolvedImage): Promise<ImageInfo> {
    const named = { image, savedAtMs: this.process.nowMs() };
    return this.call((store) => {
      if (!store.holds(image)) throw failure('not-found', `A layer of "${name}" is not in the store.`);
      store.names.set(name, named);
      return infoOf(name, named);
    });
  }

  holding<T>(work: () => Promise<T>): Promise<T> {
    return work();
  }

  keep(layers: readonly string[]): Promise<boolean> {
    return this.call((store) => store.holds({ ...SCRATCH_IMAGE, layers }));
  }

  readonly list = notSimulated;
  readonly remove = notSimulated;
  readonly lend = notSimulated;

  get sweeper(): never {
    return notSimulated();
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

  call<T>(act: (store: LayerStore) => T): Promise<T> {
    const { world, process } = this;
    world.work.add('layer store');
    process.tripwire?.('write');
    const delayMs = world.delayMs() + (world.strikes('layer-call-late') ? world.lateMs() : 0);
    return new Promise((resolve, reject) => {
      const cancel = process.after(world.costs.storeTimeoutMs, () => reject(storeAway()));
      world.scheduler.after(delayMs, () => {
        if (!world.layers.up) return;
        const answer = (settle: () => void): void =>
          process.receive(world.delayMs(), () => (cancel(), settle()));
        try {
          const value = act(world.layers);
          answer(() => resolve(value));
        } catch (error) {
          answer(() => reject(error));
        }
      });
    });
  }
}
