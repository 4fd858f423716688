import type { Client, IndexOptions } from '../../sdk/index.js';
import type { Source } from './source.js';

/** Closing it leaves the client open. */
export function clusterSource(
  client: Client,
  origin = 'the cluster',
  onProgress?: IndexOptions['onProgress'],
): Source {
  return {
    origin,
    client,
    rollouts: (query) => client.rollouts({ ...query, onProgress }),
    jobs: (query) => client.jobs({ ...query, onProgress }),
    search: (query) => client.search({ ...query, onProgress }),
    trajectory: (name, options) => client.trajectory(name, options),
    bytes: (sandbox, payload) => client.bytes(sandbox, payload),
    close: () => Promise.resolve(),
  };
}
