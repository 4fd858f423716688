// Read-only mounts of layers, shared by all sandboxes.
//
// They live in the launcher's mount namespace, so the host's mount table never holds one. An overlay keeps its own
// hold on its layers: they outlive the launcher, and the kernel frees each loop device with its last user.
import { readFile, readdir } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { z } from 'zod';
import { failure, messageOf } from '../../actors/protocol/errors.js';
import { hexOf, layerPath } from '../images/store.js';
import { homeHash } from './cgroup-tree.js';
import type { Launcher } from './launcher.js';
import { publishJson } from './publish.js';
import { readRecord, recordHead } from './records.js';
import { unlessMissing } from './tools.js';

/** The host's user and group ids that stand for a sandbox's 0 and up. They are above all that systemd assigns. */
export const SANDBOX_IDS = { first: 0x7000_0000, count: 0x0100_0000 } as const;

/** Every start copies the launcher's mount table, so it is kept short. */
const MOUNTS_KEPT = 32;

/** The kernel gives a device a new sequence number whenever it is attached or detached. */
const loopRecord = z.object({ device: z.string(), sequence: z.string().nullable() });

export function loopsFolder(home: string): string {
  return join(home, 'loops');
}

async function sequenceOf(device: string): Promise<string | null> {
  const text = await unlessMissing(readFile(`/sys/block/${basename(device)}/diskseq`, 'utf8'));
  return text?.trim() ?? null;
}

/** The loop devices that the home has attached and that are still in use. */
export async function attachedLoops(home: string): Promise<string[]> {
  const devices: string[] = [];
  for (const file of (await unlessMissing(readdir(loopsFolder(home)))) ?? []) {
    const loop = await readRecord(join(loopsFolder(home), file), loopRecord);
    if (loop?.sequence && loop.sequence === (await sequenceOf(loop.device))) devices.push(loop.device);
  }
  return devices;
}

interface Mount {
  readonly folder: string;
  readonly ready: Promise<void>;
  users: number;
}

export class LayerMounts {
  /** By digest, the least recently used first. */
  readonly #mounts = new Map<string, Mount>();
  #lastNumber = 0;

  /** `folder` exists in the launcher's namespace. Its path is short, as all layers share one page of options. */
  constructor(
    private readonly launcher: Launcher,
    private readonly place: { readonly home: string; readonly store: string; readonly folder: string },
  ) {}

  /** Keeps the layers mounted until `work` has ended, and gives it their folders in the same order. */
  async using<T>(digests: readonly string[], work: (folders: string[]) => Promise<T>): Promise<T> {
    const mounts = digests.map((digest) => this.#take(digest));
    try {
      for (const outcome of await Promise.allSettled(mounts.map(({ ready }) => ready))) {
        if (outcome.status === 'rejected') throw outcome.reason;
      }
      return await work(mounts.map(({ folder }) => folder));
    } finally {
      for (const mount of mounts) mount.users--;
      await this.#trim();
    }
  }

  #take(digest: string): Mount {
    let mount = this.#mounts.get(digest);
    if (!mount) {
      const folder = join(this.place.folder, (++this.#lastNumber).toString(36));
      mount = { folder, users: 0, ready: this.#mount(digest, folder) };
      // The next sandbox tries again: the store may be back by then.
      mount.ready.catch(() => this.#mounts.delete(digest));
    }
    this.#mounts.delete(digest);
    this.#mounts.set(digest, mount);
    mount.users++;
    return mount;
  }

  /** Takes the loop device that running sandboxes use, if there is one, and so shares their page cache. */
  async #mount(digest: string, folder: string): Promise<void> {
    const { home, store } = this.place;
    const record = join(loopsFolder(home), `${hexOf(digest)}.json`);
    const earlier = (await readRecord(record, loopRecord))?.device ?? '';
    const tag = `rollbox ${homeHash(home)} ${hexOf(digest)}`;
    const device = await this.launcher
      .run([
        ['folder', folder, '0755'],
        ['layer', layerPath(store, digest), folder, tag, earlier, SANDBOX_IDS.first, SANDBOX_IDS.count],
      ])
      .catch((error: unknown) => {
        throw failure(
          'layer-unreadable',
          `Cannot mount the layer ${digest} (${messageOf(error)}). ` +
            `Check that the store ${store} holds it, and run "rollbox doctor" on this node.`,
        );
      });
    await publishJson(record, { ...recordHead(), device, sequence: await sequenceOf(device) });
  }

  async #trim(): Promise<void> {
    for (const [digest, { folder, users }] of this.#mounts) {
      if (this.#mounts.size <= MOUNTS_KEPT || !this.launcher.alive) return;
      if (users > 0) continue;
      this.#mounts.delete(digest);
      await this.launcher.run([
        ['unmount', folder],
        ['exec', 'rmdir', folder],
      ]);
    }
  }
}
