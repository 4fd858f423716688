// The images port, on a store directory.
import type { Images, StoreUser } from '../../actors/ports/images.js';
import { failure } from '../../actors/protocol/errors.js';
import { unlessMissing } from '../host/tools.js';
import { openSweeper } from './collect.js';
import { enrol } from './enrolment.js';
import { hold, holdingLayers, lend } from './holds.js';
import { recordPath } from './layout.js';
import { Listing } from './listing.js';
import { rm } from './store-fs.js';
import { hasLayers, readImage, saveImage } from './store.js';

export interface ImagesOptions {
  readonly store: string;
  readonly home: string;
  readonly user: StoreUser;
}

export function openImages({ store, user }: ImagesOptions): Images {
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
    prefetch: () => Promise.reject(failure('unsupported', 'This node cannot prefetch.')),

    holding: (work) => holdingLayers(store, work),
    async keep(layers) {
      await Promise.all([enrol(store, user), hold(store, { layers, names: [] })]);
      return hasLayers(store, layers);
    },
    async lend({ name, id, layers }) {
      await lend(store, { layers, names: [name, id] });
      return hasLayers(store, layers);
    },
    sweeper: openSweeper(store, user.cluster),
  };
}
