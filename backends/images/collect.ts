// The primitives of collection, on a store directory. actors/cluster/collect.ts decides.
import { join } from 'node:path';
import pLimit from 'p-limit';
import { ABANDONED_MS, type Sweeper } from '../../actors/ports/images.js';
import { unlessMissing } from '../host/tools.js';
import { condemn, dismiss, take } from './condemned.js';
import { forget, strangersTo, type Member } from './enrolment.js';
import { readHolds } from './holds.js';
import { tidyIndex } from './import/conversions.js';
import { CALLS_AT_ONCE, FOLDERS, folderOf, layerPath, pathsOf, recordPath } from './layout.js';
import { readdir, rm, stat } from './store-fs.js';

const LAYER_FILE = /^([0-9a-f]{64})\.erofs$/;

async function filesIn(folder: string): Promise<string[]> {
  return (await unlessMissing(readdir(folder))) ?? [];
}

async function layersIn(store: string): ReturnType<Sweeper['layers']> {
  const hexes = (await filesIn(folderOf(store, 'layers'))).flatMap(
    (file) => LAYER_FILE.exec(file)?.[1] ?? [],
  );
  const layers = await pLimit(CALLS_AT_ONCE).map(hexes, async (hex) => {
    const digest = `sha256:${hex}`;
    const facts = await unlessMissing(stat(layerPath(store, digest)));
    return facts ? [{ digest, sizeBytes: facts.size }] : [];
  });
  return layers.flat();
}

/** Drafts, and the folders of collections, that nobody has touched for so long that their process must be dead. */
async function abandoned(store: string): Promise<string[]> {
  const paths: string[] = [];
  for (const name of FOLDERS) {
    const folder = folderOf(store, name);
    for (const file of await filesIn(folder)) {
      if (name === 'collecting' || file.endsWith('.draft')) paths.push(join(folder, file));
    }
  }
  const facts = await pLimit(CALLS_AT_ONCE).map(paths, (path) => unlessMissing(stat(path)));
  return paths.filter((_, at) => Date.now() - (facts[at]?.mtimeMs ?? Infinity) > ABANDONED_MS);
}

export function openSweeper(member: Member): Sweeper {
  const { store } = member;
  return {
    layers: () => layersIn(store),
    held: async () => (await readHolds(store)).held,
    strangers: () => strangersTo(member),
    async forget(cluster) {
      if ((await strangersTo(member)).some((user) => user.cluster === cluster)) await forget(store, cluster);
    },
    condemn: (run, items) => condemn(store, run, pathsOf(store, items)),
    take: (run, kind, item) => take(store, run, (kind === 'layers' ? layerPath : recordPath)(store, item)),
    dismiss: (run) => dismiss(store, run),
    async tidy(dryRun) {
      const paths = [...(await abandoned(store)), ...(await readHolds(store)).lapsed];
      if (!dryRun)
        await pLimit(CALLS_AT_ONCE).map(paths, (path) => rm(path, { recursive: true, force: true }));
      return paths.length + (await tidyIndex(store, dryRun));
    },
  };
}
