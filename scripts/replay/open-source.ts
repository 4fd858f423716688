import type { IndexProgress, Page } from '../../actors/protocol/rollouts.js';
import { withCluster } from '../cli/connection.js';
import { say } from '../cli/print.js';
import { clusterSource } from './cluster-source.js';
import type { Source } from './source.js';

/** Of a wait for the index, so that a short one passes in silence. */
const PROGRESS_EVERY_MS = 3000;

export interface SourceFlags {
  /** An exported file. Without it, the cluster. */
  readonly from?: string | null;
}

function progressLines(): (progress: IndexProgress) => void {
  let saidAtMs = performance.now();
  return ({ done, total }) => {
    if (total === 0 || performance.now() - saidAtMs < PROGRESS_EVERY_MS) return;
    saidAtMs = performance.now();
    say(`The node is indexing the journal: ${Math.floor((100 * done) / total)}% of ${total} entries.`);
  };
}

export async function withSource<T>({ from }: SourceFlags, work: (source: Source) => Promise<T>): Promise<T> {
  if (from == null) return withCluster((client) => work(clusterSource(client, undefined, progressLines())));
  const source = await (await import('./file-source.js')).fileSource(from);
  try {
    return await work(source);
  } finally {
    await source.close();
  }
}

/** The rows of every page. */
export async function* allRows<Row>(read: (after: string | null) => Promise<Page<Row>>): AsyncGenerator<Row> {
  let after: string | null = null;
  do {
    const page: Page<Row> = await read(after);
    yield* page.rows;
    after = page.next;
  } while (after !== null);
}
