// The images port, on a store directory.
import type { Images } from '../../actors/ports/images.js';
import { failure } from '../../actors/protocol/errors.js';
import { contentName, type ImageInfo } from '../../actors/protocol/images.js';
import { readImage, saveImage } from './store.js';

export interface ImagesOptions {
  readonly store: string;
}

export function openImages({ store }: ImagesOptions): Images {
  const find = async (name: string): Promise<ImageInfo | null> => {
    const record = await readImage(store, name);
    return record && { ...record, id: contentName(record), sizeBytes: 0, savedAtMs: 0 };
  };
  return {
    find,
    async save(name, { layers, ...settings }) {
      await saveImage(store, { name, layers: [...layers], ...settings });
      return (await find(name)) as ImageInfo;
    },
    mayFetch: () => false,
    fetch: () => Promise.reject(failure('unsupported', 'This node cannot import.')),
    prefetch: () => Promise.reject(failure('unsupported', 'This node cannot prefetch.')),
  };
}
