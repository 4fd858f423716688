// The images port, on a store directory.
import type { Images } from '../../actors/ports/images.js';
import { failure } from '../../actors/protocol/errors.js';
import { unlessMissing } from '../host/tools.js';
import { openSweeper } from './collect.js';
import { enrol, type Member } from './enrolment.js';
import { hold, holdingLayers, lend } from './holds.js';
import { recordPath } from './layout.js';
import { Listing } from './listing.js';
import { prefetchLayers } from './prefetch.js';
import { rm } from './store-fs.js';
import { hasLayers, readImage, saveImage } from './store.js';

export interface ImagesOptions extends Member {
  /** The hosts that the node may import from. "*" is any. */
  readonly registries?: readonly string[];
  /** Their credentials, as "docker login" writes them. */
  readonly authFile?: string;
}

export function openImages(options: ImagesOptions): Images {
  const { store, home } = options;
  const listing = new Listing(store);
  return {
    async find(name) {
      const record = await readImage(store, name);
      return record && listing.infoOf(record);
    },
    list: (after) => listing.page(after),
    async save(name, { layers, env, user, workdir }) {
      return listing.infoOf(await saveImage(store, { name, layers: [...layers], env, user, workdir }));
    },
    remove: async (name) => (await unlessMissing(rm(recordPath(store, name)).then(() => true))) ?? false,
    mayFetch: () => false,
    fetch: () => Promise.reject(failure('unsupported', 'This node cannot import.')),
    prefetch: (layers) => prefetchLayers({ store, home }, layers),

    holding: (work) => holdingLayers(store, work),
    async keep(layers, names) {
      await Promise.all([enrol(options), hold(store, { layers, names })]);
      return hasLayers(store, layers);
    },
    async lend({ name, id, layers }) {
      await lend(store, { layers, names: [name, id] });
      return hasLayers(store, layers);
    },
    sweeper: openSweeper(options),
  };
}
