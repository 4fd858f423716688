// A saved machine is hundreds of MiB, which the store that all tests share must be spared.
import { mkdir, symlink } from 'node:fs/promises';
import { join } from 'node:path';
import type { Test } from 'tap';
import { ownStore } from '../../container/testing/own-store.js';
import { STORE } from '../../container/testing/test-backend.js';
import { CACHE } from '../../host/qemu/toolkit.js';

/** Spares a store the kernel's download and the templates' boots. */
export async function lendMachineCache(store: string): Promise<void> {
  await mkdir(join(STORE, CACHE), { recursive: true });
  await symlink(join(STORE, CACHE), join(store, CACHE));
}

export async function ownMachineStore(t: Test): Promise<string> {
  const store = await ownStore(t);
  await lendMachineCache(store);
  return store;
}
