// Uncompressed copies of layers, which machines map by DAX and so share page for page.
//
// A copy costs a read of the whole layer. So a layer gets one only once a second microVM has asked for it, only from
// a local disk, and in the background. Until then it is a disk that is read on demand.
import { existsSync, linkSync, readdirSync, rmSync, statSync, utimesSync } from 'node:fs';
import { chmod, mkdir, truncate } from 'node:fs/promises';
import { join } from 'node:path';
import pLimit from 'p-limit';
import { roomAt } from '../host/disk-watch.js';
import { MiB, readKernelFile } from '../host/memory-use.js';
import { publish } from '../host/publish.js';
import type { MachineSite } from '../host/qemu/qemu-process.js';
import { isErrno, withLock } from '../host/tools.js';
import { hexOf } from '../images/store.js';
import { SLOT_MB } from './hardware.js';

const SEEN_MAX = 10_000;
/** Of the disk, for all copies together. */
const CACHE_SHARE = 1 / 10;
const FREE_MB_MIN = 4 * SLOT_MB;
/** A smaller layer is not worth a slot. */
const LAYER_MB_MIN = 1;

/** The launcher's own mount shifts the owners. Only a file with no inlined tail can be mapped. */
const UNPACK = `set -e; umount "$1"; mount -t erofs -o ro "$0" "$1"; ulimit -f ${SLOT_MB * 2048}
exec nice mkfs.erofs --quiet --preserve-mtime -Enoinline_data "$2" "$1"`;

export class UnpackedLayers {
  readonly #folder: string;
  /** 'settled': a copy is being made, or will not be. */
  readonly #seen = new Map<string, 'once' | 'settled'>();
  readonly #oneAtATime = pLimit(1);

  constructor(
    private readonly site: MachineSite,
    cache: string,
  ) {
    this.#folder = join(cache, 'layers');
  }

  /** Makes `link` a name of the layer's copy, which outlasts the cache's own. False if there is no copy. */
  link(digest: string, link: string): boolean {
    try {
      linkSync(this.#pathOf(digest), link);
    } catch (error) {
      if (!isErrno(error, 'ENOENT', 'EMLINK')) throw error;
      return false;
    }
    utimesSync(link, new Date(), new Date());
    return true;
  }

  /** A microVM is reading the layer as a disk. */
  noteUse(digest: string): void {
    const seen = this.#seen.get(digest);
    if (this.#seen.size >= SEEN_MAX) this.#seen.clear();
    if (!seen) this.#seen.set(digest, 'once');
    if (seen !== 'once') return;
    this.#seen.set(digest, 'settled');
    this.ensure(digest).catch((err: unknown) =>
      this.site.logger.warn({ err, digest }, 'cannot unpack a layer; microVMs read it as a disk'),
    );
  }

  /** Makes the copy now, if the layer is to have one. */
  async ensure(digest: string, onBegin = (): void => {}): Promise<void> {
    const path = this.#pathOf(digest);
    if (existsSync(path)) return;
    if ((await this.site.workshop()).layers.anyShared([digest])) return void this.#seen.delete(digest);
    await this.#oneAtATime(() => withLock(`${this.#folder}.lock`, () => this.#unpack(digest, onBegin)));
    if (existsSync(path)) this.#seen.delete(digest);
  }

  #pathOf(digest: string): string {
    return join(this.#folder, `${hexOf(digest)}.erofs`);
  }

  async #unpack(digest: string, onBegin: () => void): Promise<void> {
    if (existsSync(this.#pathOf(digest))) return;
    await mkdir(this.#folder, { recursive: true });
    this.#trim();
    if (roomAt(this.#folder).freeMb < FREE_MB_MIN) return;
    const { launcher, layers } = await this.site.workshop();
    await layers.using([digest], async ([folder], [layer]) => {
      const sizeMb = (Number(readKernelFile(`/sys/block/${layer!.device}`, 'size')) * 512) / MiB;
      if (sizeMb < LAYER_MB_MIN || sizeMb > SLOT_MB) return;
      onBegin();
      await publish(this.#pathOf(digest), async (draft) => {
        await launcher.run([
          ['unshare-mounts'],
          ['exec', 'sh', '-c', UNPACK, `/dev/${layer!.device}`, folder!, draft],
        ]);
        await truncate(draft, SLOT_MB * MiB);
        await chmod(draft, 0o444);
      });
    });
  }

  /** Drops drafts, and the copies that were used least lately. */
  #trim(): void {
    let leftMb = CACHE_SHARE * roomAt(this.#folder).totalMb - SLOT_MB;
    const files = readdirSync(this.#folder).map((name) => join(this.#folder, name));
    const known = files.map((path) => ({ path, about: statSync(path) }));
    for (const { path, about } of known.sort((one, other) => other.about.mtimeMs - one.about.mtimeMs)) {
      if (path.endsWith('.draft') || (leftMb -= (about.blocks * 512) / MiB) < 0) rmSync(path);
    }
  }
}
