// A store for a test that adds layers, so that the shared one does not grow with every run.
import { mkdir, mkdtemp, rm, symlink } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { Test } from 'tap';
import { buildPrograms } from '../../host/programs.js';
import { ensureBaseImage } from '../../images/base.js';
import { layerPath, readImage, saveImage } from '../../images/store.js';
import { STORE } from './test-backend.js';

/** It borrows `base` and the programs, and is removed when `t` ends. */
export async function ownStore(t: Test): Promise<string> {
  await ensureBaseImage({ store: STORE });
  await buildPrograms({ store: STORE });
  const store = await mkdtemp(join(tmpdir(), 'rollbox-store-'));
  t.teardown(() => rm(store, { recursive: true }));
  const base = (await readImage(STORE, 'base'))!;
  await mkdir(join(store, 'layers'));
  await symlink(join(STORE, 'programs'), join(store, 'programs'));
  for (const layer of base.layers) await symlink(layerPath(STORE, layer), layerPath(store, layer));
  await saveImage(store, base);
  return store;
}

/** A node on a shared store keeps the programs in its home. This spares it compiling them. */
export async function lendPrograms(home: string): Promise<void> {
  await buildPrograms({ store: STORE });
  await mkdir(home, { recursive: true, mode: 0o700 });
  await symlink(join(STORE, 'programs'), join(home, 'programs'));
}
