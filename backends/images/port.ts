// The images port, on a store directory.
import type { Images } from '../../actors/ports/images.js';
import { failure } from '../../actors/protocol/errors.js';
import { unlessMissing } from '../host/tools.js';
import { changesBetween } from './changes/index.js';
import { openSweeper } from './collect.js';
import { enrol, type Member } from './enrolment.js';
import { hold, holdingLayers, lend } from './holds.js';
import { recordPath } from './layout.js';
import { Listing } from './listing.js';
import { prefetchLayers } from './prefetch.js';
import { Registries, type RegistrySettings } from './registries.js';
import { withSecondLook } from './second-look.js';
import { rm } from './store-fs.js';
import { hasLayers, readImage, saveImage } from './store.js';

export type ImagesOptions = Member & RegistrySettings;

export function openImages(options: ImagesOptions): Images {
  const { store, home } = options;
  const listing = new Listing(store);
  const registries = new Registries(options);
  const find: Images['find'] = async (name) => {
    const record = await readImage(store, name);
    return record && listing.infoOf(record);
  };
  return {
    find,
    list: (after) => listing.page(after),
    async save(name, { layers, env, user, workdir }) {
      return listing.infoOf(await saveImage(store, { name, layers: [...layers], env, user, workdir }));
    },
    remove: async (name) => (await unlessMissing(rm(recordPath(store, name)).then(() => true))) ?? false,
    mayFetch: (reference) => registries.allow(reference),
    async fetch(reference, name, credentials, line) {
      await registries.import(reference, name, credentials, line);
      const image = await find(name);
      if (image) return image;
      throw failure(
        'unavailable',
        `${JSON.stringify(name)} was removed as soon as it was imported. Try again.`,
      );
    },
    prefetch: (layers) => prefetchLayers({ store, home }, layers),
    changes: (from, to, line) => changesBetween({ store, from, to }, line),

    holding: (work) => holdingLayers(store, work),
    async keep(layers, names) {
      await Promise.all([enrol(options), hold(store, { layers, names })]);
      return withSecondLook(store, () => hasLayers(store, layers));
    },
    async lend({ name, id, layers }) {
      await lend(store, { layers, names: [name, id] });
      return hasLayers(store, layers);
    },
    sweeper: openSweeper(options),
  };
}
