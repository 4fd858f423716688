import { failure } from '../../actors/protocol/errors.js';
import type { Client } from '../../sdk/index.js';
import type { Source } from './source.js';

/** Closing it leaves the client open. */
export function clusterSource(client: Client, origin = 'the cluster'): Source {
  const unsupported = (): Promise<never> =>
    Promise.reject(failure('unsupported', 'This node has no search index.'));
  return {
    origin,
    client,
    rollouts: unsupported,
    jobs: unsupported,
    search: unsupported,
    trajectory: (name, options) => client.trajectory(name, options),
    bytes: (sandbox, payload) => client.bytes(sandbox, payload),
    close: () => Promise.resolve(),
  };
}
