import { failure } from '../../actors/protocol/errors.js';
import { withCluster } from '../cli/connection.js';
import { clusterSource } from './cluster-source.js';
import type { Source } from './source.js';

export interface SourceFlags {
  /** An exported file. Without it, the cluster. */
  readonly from?: string | null;
}

export async function withSource<T>({ from }: SourceFlags, work: (source: Source) => Promise<T>): Promise<T> {
  if (from != null) throw failure('unsupported', 'This release cannot read exported files.');
  return withCluster((client) => work(clusterSource(client)));
}
