// Which clusters' journals name layers of a store. A collection can read only its own cluster's.
import { hostname } from 'node:os';
import { join } from 'node:path';
import pLimit from 'p-limit';
import { z } from 'zod';
import type { StoreUser } from '../../actors/ports/images.js';
import { sha256 } from '../../actors/protocol/codec.js';
import { isErrno, unlessMissing } from '../host/tools.js';
import { CALLS_AT_ONCE, folderOf } from './layout.js';
import { isShared, publishJson, readFile, readdir, rm, stat } from './store-fs.js';

const enrolment = z.object({ format: z.literal(1), description: z.string() });

const pathOf = (store: string, cluster: string): string =>
  join(folderOf(store, 'clusters'), `${cluster}.json`);

export interface Member {
  readonly store: string;
  readonly home: string;
  readonly cluster: string;
  /** The operator's word that the store's mount shows every host's changes at once. */
  readonly coherent?: boolean;
}

/** A shared mount may hide other hosts' holds in its caches, so there each host enrols as if it were a cluster. */
function idOf({ store, cluster }: Member): string {
  return isShared(store) ? `${cluster}-${sha256(hostname()).slice(0, 8)}` : cluster;
}

/** Only reads if it is enrolled already. */
export async function enrol(member: Member): Promise<void> {
  const path = pathOf(member.store, idOf(member));
  if (await unlessMissing(stat(path))) return;
  await publishJson(path, { format: 1, description: `${member.home} on ${hostname()}` }).catch(
    (error: unknown) => {
      if (!isErrno(error, 'EROFS')) throw error;
    },
  );
}

export async function withdraw(member: Member): Promise<void> {
  await forget(member.store, idOf(member));
}

/** Those whose needs a collection by `member` might not see. */
export async function strangersTo(member: Member): Promise<StoreUser[]> {
  const own = idOf(member);
  return (await enrolled(member.store)).flatMap(({ cluster, description }) => {
    if (cluster === own) return [];
    if (cluster.split('-')[0] !== member.cluster) return [{ cluster, description }];
    if (member.coherent) return [];
    return [
      {
        cluster,
        description: `${description} (this cluster, behind a mount that may cache: see --coherent-store)`,
      },
    ];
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

async function enrolled(store: string): Promise<StoreUser[]> {
  const files = (await unlessMissing(readdir(folderOf(store, 'clusters')))) ?? [];
  const clusters = files
    .filter((file) => file.endsWith('.json'))
    .map((file) => file.slice(0, -'.json'.length));
  return pLimit(CALLS_AT_ONCE).map(clusters, async (cluster) => ({
    cluster,
    description: descriptionIn(await unlessMissing(readFile(pathOf(store, cluster), 'utf8'))),
  }));
}
