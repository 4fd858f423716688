// Read-only mounts of layers, shared by all sandboxes.
//
// They live in the launcher's mount namespace, so the host's mount table never holds one. An overlay keeps its own
// hold on its layers: they outlive the launcher, and the kernel frees each loop device with its last user.
import { existsSync, utimesSync } from 'node:fs';
import { readdir } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import pLimit from 'p-limit';
import { z } from 'zod';
import { failure, messageOf } from '../../actors/protocol/errors.js';
import { localCopyPath } from '../images/prefetch.js';
import { sharedMountOf } from '../images/store-mount.js';
import { hexOf, layerPath } from '../images/store.js';
import { homeHash } from './cgroup-tree.js';
import type { Instruction, Launcher } from './launcher.js';
import type { LayerWatch } from './layer-watch.js';
import { sequenceOf } from './loop-devices.js';
import { readRecord, writeRecord } from './records.js';
import { unlessMissing } from './tools.js';

/** The host's user and group ids that stand for a sandbox's 0 and up. They are above all that systemd assigns. */
export const SANDBOX_IDS = { first: 0x7000_0000, count: 0x0100_0000 } as const;

/** Every start copies the launcher's mount table, so it is kept short. */
const MOUNTS_KEPT = 32;

/** Each holds a process of the launcher for as long as the store hangs. */
const SHARED_MOUNTS_AT_ONCE = 64;
/** A mount may list a folder from its cache, and so miss a layer that another node has just added. */
const APPEAR_PAUSES_MS = [250, 1000, 2000];

const loopRecord = z.object({
  device: z.string(),
  sequence: z.string().nullable(),
  /** The number of the latest failed read from before it was attached. */
  since: z.int().default(0),
});

function loopsFolder(home: string): string {
  return join(home, 'loops');
}

/** The loop devices that the home has attached and that are still in use. */
export async function attachedLoops(home: string): Promise<string[]> {
  const devices: string[] = [];
  for (const file of (await unlessMissing(readdir(loopsFolder(home)))) ?? []) {
    const loop = await readRecord(join(loopsFolder(home), file), loopRecord);
    if (loop?.sequence && loop.sequence === sequenceOf(basename(loop.device))) devices.push(loop.device);
  }
  return devices;
}

/** Whether a prefetched copy exists. Copies are dropped in the order of this mark. */
function markUsed(copy: string): boolean {
  try {
    utimesSync(copy, new Date(), new Date());
    return true;
  } catch {
    return existsSync(copy);
  }
}

export interface LayerDevice {
  readonly digest: string;
  /** As in "loop3". */
  readonly device: string;
  /** Whether it reads from a shared store. */
  readonly shared: boolean;
}

interface Place {
  /** The backend's folder in the node's home. */
  readonly home: string;
  readonly store: string;
  /** A second mount of the store. Layers never change, so it may cache them, which the store's own must not. */
  readonly layerCache?: string;
  /** It exists in the launcher's namespace. Its path is short, as all layers share one page of options. */
  readonly folder: string;
}

/** The launcher's namespace may never see a mount that was made after it began. This process does. */
function asSeenHere(path: string): string {
  return join(`/proc/${process.pid}/root`, path);
}

interface Source {
  readonly path: string;
  /** The device number of the shared mount, or empty. A loop device on an earlier mount is of no more use. */
  readonly origin: string;
}

interface Mount {
  readonly folder: string;
  readonly origin: string;
  readonly ready: Promise<LayerDevice>;
  attached?: { readonly device: string; readonly since: number };
  users: number;
}

export class LayerMounts {
  /** By digest, the least recently used first. */
  readonly #mounts = new Map<string, Mount>();
  /** Replaced, and to be unmounted when their last user has gone. */
  readonly #retired = new Set<Mount>();
  readonly #mountingShared = pLimit(SHARED_MOUNTS_AT_ONCE);
  readonly #unmountingShared = pLimit(SHARED_MOUNTS_AT_ONCE);
  #lastNumber = 0;

  constructor(
    private readonly launcher: Launcher,
    private readonly place: Place,
    private readonly watch: LayerWatch,
  ) {}

  /** Whether using the layers may have to wait for a shared store. */
  anyShared(digests: readonly string[]): boolean {
    return this.#sourcesOf(digests).some(({ origin }) => origin !== '');
  }

  /** Keeps the layers mounted until `work` has ended, and gives it their folders and devices in the same order. */
  async using<T>(
    digests: readonly string[],
    work: (folders: string[], devices: LayerDevice[]) => Promise<T>,
  ): Promise<T> {
    this.watch.look();
    const mounts = this.#sourcesOf(digests).map((source, index) => this.#take(digests[index]!, source));
    try {
      await Promise.allSettled(mounts.map(({ ready }) => ready));
      const devices = await Promise.all(mounts.map(({ ready }) => ready));
      return await work(
        mounts.map(({ folder }) => folder),
        devices,
      );
    } finally {
      for (const mount of mounts) mount.users--;
      await this.#trim();
    }
  }

  #sourcesOf(digests: readonly string[]): Source[] {
    const { home, layerCache } = this.place;
    const store = layerCache ?? this.place.store;
    let mount: ReturnType<typeof sharedMountOf> | Error;
    try {
      mount = digests[0] ? sharedMountOf(dirname(layerPath(store, digests[0]))) : null;
    } catch (error) {
      mount = error as Error;
    }
    return digests.map((digest) => {
      const path = layerPath(store, digest);
      if (mount === null) return { path, origin: '' };
      const copy = localCopyPath(dirname(home), digest);
      if (markUsed(copy)) return { path: copy, origin: '' };
      if (mount instanceof Error) throw failure('layer-unreadable', mount.message);
      return { path: asSeenHere(join(mount.path, basename(path))), origin: mount.device };
    });
  }

  #take(digest: string, source: Source): Mount {
    let mount = this.#mounts.get(digest);
    const failed = mount?.attached && this.watch.failedSince(mount.attached.device, mount.attached.since);
    if (mount && (failed || mount.origin !== source.origin)) {
      this.#retired.add(mount);
      mount = undefined;
    }
    if (!mount) {
      const folder = join(this.place.folder, (++this.#lastNumber).toString(36));
      const mounting = () => this.#mount(digest, source, folder);
      const ready = (source.origin ? this.#mountingShared(mounting) : mounting()).then((attached) => {
        made.attached = attached;
        return { digest, device: attached.device, shared: source.origin !== '' };
      });
      const made: Mount = { folder, origin: source.origin, users: 0, ready };
      // The next sandbox tries again: the store may be back by then.
      ready.catch(() => this.#mounts.get(digest) === made && this.#mounts.delete(digest));
      mount = made;
    }
    this.#mounts.delete(digest);
    this.#mounts.set(digest, mount);
    mount.users++;
    return mount;
  }

  /** Takes the loop device that running sandboxes use, if there is a sound one, and so shares their page cache. */
  async #mount(
    digest: string,
    { path, origin }: Source,
    folder: string,
  ): Promise<Required<Mount>['attached']> {
    const { home, store, layerCache } = this.place;
    const record = join(loopsFolder(home), `${hexOf(digest)}.json`);
    const earlier = await readRecord(record, loopRecord);
    const since = this.watch.look();
    const loop =
      earlier && !this.watch.failedSince(basename(earlier.device), earlier.since) ? earlier.device : '';
    const tag = ['rollbox', homeHash(home), origin, hexOf(digest)].filter(Boolean).join(' ');
    const { first, count } = SANDBOX_IDS;
    const from = (file: string): Instruction => ['layer', file, folder, tag, loop, first, count];
    let attempt = this.launcher.run([['folder', folder, '0755'], from(path)]);
    // The store's own mount knows at once of a layer that this node has just added, such as a fork's.
    const [again, pausesMs] = layerCache
      ? [
          () => asSeenHere(sharedMountOf(layerPath(store, digest))?.path ?? layerPath(store, digest)),
          [0, ...APPEAR_PAUSES_MS],
        ]
      : [() => path, APPEAR_PAUSES_MS];
    for (const pauseMs of origin ? pausesMs : []) {
      attempt = attempt.catch((error: unknown) => {
        if (!messageOf(error).includes('No such file')) throw error;
        return delay(pauseMs).then(() => this.launcher.run([from(again())]));
      });
    }
    const devicePath = await attempt.catch((error: unknown) => {
      throw failure(
        'layer-unreadable',
        `Cannot mount the layer ${digest} (${messageOf(error).replace(`/proc/${process.pid}/root`, '')}). ` +
          `Check that the store ${layerCache ?? store} holds it, and run "rollbox doctor" on this node.`,
      );
    });
    const device = basename(devicePath);
    if (origin) this.watch.follow(device);
    writeRecord(record, { device: devicePath, sequence: sequenceOf(device), since });
    return { device, since };
  }

  async #trim(): Promise<void> {
    if (!this.launcher.alive) return;
    const unused = [...this.#retired].filter(({ users }) => users === 0);
    for (const mount of unused) this.#retired.delete(mount);
    for (const [digest, mount] of this.#mounts) {
      if (this.#mounts.size <= MOUNTS_KEPT) break;
      if (mount.users > 0) continue;
      this.#mounts.delete(digest);
      unused.push(mount);
    }
    // Each unmount waits for the kernel's other cores, so they are made side by side.
    const unmounts = unused.flatMap(({ folder, origin, attached }) => {
      const unmount = () =>
        this.launcher.run([
          ['unmount', folder],
          ['exec', 'rmdir', folder],
        ]);
      if (!attached) return [];
      if (!origin) return [unmount()];
      // This one also waits for the reads that are under way. If it fails, the mount goes with the launcher.
      this.#unmountingShared(unmount).catch(() => {});
      return [];
    });
    await Promise.all(unmounts);
  }
}
