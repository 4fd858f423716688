// The layers beneath the one at hand. Few layers depend on them, so they are mounted only when asked about.
import { lstat, mkdir } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { failure, messageOf } from '../../../actors/protocol/errors.js';
import { runTool, unlessMissing } from '../../host/tools.js';
import { layerPath } from '../store.js';
import type { Job } from './job.js';

export interface FolderTraits {
  readonly mode: number;
  readonly uid: number;
  readonly gid: number;
}

/** `path` has one character for each byte. */
export const bytePath = (folder: string, path: string): Buffer =>
  Buffer.concat([Buffer.from(`${folder}/`), Buffer.from(path, 'latin1')]);

export class LowerLayers {
  /** Bottom to top. The owner adds to it. */
  readonly digests: string[] = [];
  /** Where `mount` shows them. */
  readonly path: string;
  private readonly top: string;
  /** From a digest to its mount point's name, which is short so that all fit in one mount option. */
  private readonly mounted = new Map<string, string>();
  private shown = 0;

  constructor(private readonly job: Job) {
    this.top = join(job.folder, 'lower');
    this.path = join(this.top, 'all');
  }

  async mount(): Promise<void> {
    for (const name of ['all', 'empty']) await mkdir(join(this.top, name), { recursive: true });
    if (this.shown === this.digests.length) return;
    for (const digest of this.digests) {
      if (this.mounted.has(digest)) continue;
      const name = String(this.mounted.size);
      await mkdir(join(this.top, name));
      const places = [layerPath(this.job.store, digest), join(this.top, name)];
      await runTool('mount', ['-t', 'erofs', '-o', 'ro,loop,nodev,nosuid,noexec', ...places]).catch(
        (error) => {
          throw failure('layer-unreadable', `The layer ${digest} cannot be mounted: ${messageOf(error)}`);
        },
      );
      this.mounted.set(digest, name);
    }
    const names = new Set(this.digests.toReversed().map((digest) => this.mounted.get(digest)));
    // Debian 13's mount(8) would otherwise use a call that takes 255 bytes of options.
    const mount = [
      `--chdir=${this.top}`,
      'LIBMOUNT_FORCE_MOUNT2=always',
      'mount',
      '-t',
      'overlay',
      'overlay',
    ];
    await runTool('env', [...mount, '-o', `ro,lowerdir=${[...names, 'empty'].join(':')}`, 'all']);
    this.shown = this.digests.length;
  }

  /** For each path, the folder that is there. Null if there is none, or if a link would have to be followed. */
  async folders(paths: readonly string[]): Promise<(FolderTraits | null)[]> {
    if (paths.length === 0 || this.digests.length === 0) return paths.map(() => null);
    await this.mount();
    const known = new Map<string, FolderTraits | null>();
    const look = async (path: string): Promise<FolderTraits | null> => {
      if (!known.has(path)) {
        const reachable = dirname(path) === '.' || (await look(dirname(path)));
        const about = reachable ? await unlessMissing(lstat(bytePath(this.path, path))) : null;
        known.set(
          path,
          about?.isDirectory() ? { mode: about.mode & 0o7777, uid: about.uid, gid: about.gid } : null,
        );
      }
      return known.get(path)!;
    };
    const found = [];
    for (const path of paths) found.push(await look(path));
    return found;
  }
}
