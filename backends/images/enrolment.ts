// Which clusters' journals name layers of a store. A collection can read only its own cluster's.
import { join } from 'node:path';
import pLimit from 'p-limit';
import { z } from 'zod';
import type { StoreUser } from '../../actors/ports/images.js';
import { isErrno, unlessMissing } from '../host/tools.js';
import { CALLS_AT_ONCE, folderOf } from './layout.js';
import { publishJson, readFile, readdir, rm, stat } from './store-fs.js';

const enrolment = z.object({ format: z.literal(1), description: z.string() });

const pathOf = (store: string, cluster: string): string =>
  join(folderOf(store, 'clusters'), `${cluster}.json`);

/** Only reads if the cluster is enrolled already. */
export async function enrol(store: string, { cluster, description }: StoreUser): Promise<void> {
  if (await unlessMissing(stat(pathOf(store, cluster)))) return;
  await publishJson(pathOf(store, cluster), { format: 1, description }).catch((error: unknown) => {
    if (!isErrno(error, 'EROFS')) throw error;
  });
}

export function forget(store: string, cluster: string): Promise<void> {
  return rm(pathOf(store, cluster), { force: true });
}

/** A file that cannot be understood still stands for a cluster. */
function descriptionIn(text: string | null): string {
  try {
    return enrolment.parse(JSON.parse(text ?? '')).description;
  } catch {
    return 'unknown';
  }
}

export async function enrolled(store: string): Promise<StoreUser[]> {
  const files = (await unlessMissing(readdir(folderOf(store, 'clusters')))) ?? [];
  const clusters = files
    .filter((file) => file.endsWith('.json'))
    .map((file) => file.slice(0, -'.json'.length));
  return pLimit(CALLS_AT_ONCE).map(clusters, async (cluster) => ({
    cluster,
    description: descriptionIn(await unlessMissing(readFile(pathOf(store, cluster), 'utf8'))),
  }));
}
