import type { ImageInfo, RegistryCredentials } from '../protocol/images.js';
import type { ResolvedImage } from '../protocol/options.js';

/**
 * The layer store, which all nodes share. While it is slow or away, calls reject with `unavailable` within seconds;
 * `fetch` and `prefetch` take as long as they need.
 */
export interface Images {
  find(name: string): Promise<ImageInfo | null>;
  /** Points the name at layers that are in the store. */
  save(name: string, image: ResolvedImage): Promise<ImageInfo>;
  /** Whether the node's settings let it import `reference` from a registry. */
  mayFetch(reference: string): boolean;
  /** Imports from a registry. Calls for one image share the work, across nodes too. */
  fetch(reference: string, name: string, credentials: RegistryCredentials | null): Promise<ImageInfo>;
  /** Reads the layers ahead of their use on this node, and says how many bytes that was. */
  prefetch(layers: readonly string[]): Promise<number>;
}
