// For tests that add to a store or collect it, which the store that all tests share must be spared.
import { existsSync } from 'node:fs';
import { cp, mkdir, symlink } from 'node:fs/promises';
import { join } from 'node:path';
import { ensureBaseImage } from '../../backends/images/base.js';
import { type ImageRecord, layerPath, readImage, saveImage } from '../../backends/images/store.js';
import { TestNode } from './test-node.js';

interface OwnStore {
  /** Not yet started. */
  readonly node: TestNode;
  readonly folder: string;
  readonly store: string;
  readonly base: ImageRecord;
}

/** The store borrows the base image and the built programs. */
export async function nodeWithOwnStore(t: ConstructorParameters<typeof TestNode>[0]): Promise<OwnStore> {
  const node = new TestNode(t);
  const [shared, store] = [node.env.ROLLBOX_STORE!, join(node.folder, 'store')];
  node.env.ROLLBOX_STORE = store;
  await ensureBaseImage({ store: shared });
  const base = (await readImage(shared, 'base'))!;
  await mkdir(join(store, 'layers'), { recursive: true });
  for (const layer of base.layers) await symlink(layerPath(shared, layer), layerPath(store, layer));
  for (const built of ['programs', 'nats'].filter((name) => existsSync(join(shared, name)))) {
    await cp(join(shared, built), join(store, built), { recursive: true });
  }
  await saveImage(store, base);
  return { node, folder: node.folder, store, base };
}
