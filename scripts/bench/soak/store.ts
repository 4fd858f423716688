// The soak collects its store, which the store that others use must be spared.
import { existsSync } from 'node:fs';
import { copyFile, cp, mkdir, readdir, symlink } from 'node:fs/promises';
import { join } from 'node:path';
import { DEFAULTS } from '../../../actors/protocol/limits.js';
import { CACHE } from '../../../backends/host/qemu/toolkit.js';
import { layerPath, readImage, saveImage } from '../../../backends/images/store.js';

/** What the soak's own work adds to, and so must count as its disk. */
const OWN = /^(layers|stored-copies|link-)/;

/** Makes `store` with the base image of `shared`, and borrows all that set-up has built there. */
export async function borrowStore(shared: string, store: string): Promise<void> {
  const base = await readImage(shared, DEFAULTS.image);
  if (!base) throw new Error(`The store ${shared} has no base image.`);
  for (const folder of ['layers', CACHE]) await mkdir(join(store, folder), { recursive: true });
  for (const layer of base.layers) await copyFile(layerPath(shared, layer), layerPath(store, layer));
  await saveImage(store, base);
  for (const built of ['programs', 'nats'].filter((name) => existsSync(join(shared, name)))) {
    await cp(join(shared, built), join(store, built), { recursive: true });
  }
  for (const name of existsSync(join(shared, CACHE)) ? await readdir(join(shared, CACHE)) : []) {
    if (!OWN.test(name)) await symlink(join(shared, CACHE, name), join(store, CACHE, name));
  }
}
