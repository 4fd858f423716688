// Real servers for tests. Each lives in a folder of its own, and goes with its test.
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import type { Test } from 'tap';
import { SILENT } from '../../actors/ports/world.js';
import { connectStore, type Store, type StoreOptions } from '../index.js';
import { ensureServer, stopServer, type PrivateServer, type ServerOptions } from '../server/index.js';

/** Polls until `probe` gives something, and takes a rejection as "not yet". */
export async function until<T>(what: string, probe: () => T | Promise<T>): Promise<NonNullable<T>> {
  let cause: unknown;
  for (const deadlineMs = Date.now() + 120_000; Date.now() < deadlineMs; await delay(20)) {
    try {
      const value = await probe();
      if (value) return value;
    } catch (error) {
      cause = error;
    }
  }
  throw new Error(`Gave up waiting until ${what}.`, { cause });
}

export function serverFolder(t: Test): string {
  const folder = mkdtempSync(join(tmpdir(), 'rollbox-journal $x"-'));
  t.teardown(async () => {
    await stopServer(folder);
    rmSync(folder, { recursive: true, force: true });
  });
  return folder;
}

export async function startServer(
  t: Test,
  more: Partial<ServerOptions> = {},
): Promise<PrivateServer & ServerOptions> {
  const options = { folder: serverFolder(t), logger: SILENT, ...more };
  return { ...options, ...(await ensureServer(options)) };
}

export async function openStore(
  t: Test,
  server: { url: string; token?: string },
  more: Partial<StoreOptions> = {},
): Promise<Store> {
  const store = await connectStore({ url: server.url, token: server.token, logger: SILENT, ...more });
  t.teardown(() => store.close());
  return store;
}
