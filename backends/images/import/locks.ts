// Who converts a source layer: whoever has flock(2) on locks/<sha256> in the store. A process that dies lets go.
//
// Locks only save work. On a mount whose locks do not span machines, two may convert one layer, and both results hold.
import { type FileHandle, open, stat, unlink } from 'node:fs/promises';
import { join } from 'node:path';
import { unlessMissing } from '../../host/tools.js';
import { mkdir } from '../store-fs.js';
import { hexOf } from '../store.js';
import { start } from './children.js';
import type { Job } from './job.js';

const TAKEN = 100;

/** Node has no flock(2). The lock belongs to the open file, so it outlasts the child that takes it. */
function flock(file: FileHandle, ...flags: string[]): ReturnType<typeof start>['ended'] {
  return start('flock', [...flags, '0'], [file.fd, 'ignore', 'pipe']).ended;
}

export class LayerLocks {
  private readonly held = new Map<string, FileHandle>();

  constructor(private readonly job: Job) {}

  /** Call it with none held. Everybody takes them in one order, so no two wait for each other. */
  async take(ids: readonly string[]): Promise<void> {
    if (ids.length > 0) await mkdir(join(this.job.store, 'locks'), { recursive: true });
    for (const id of [...new Set(ids)].sort()) {
      while (!this.held.has(id)) await this.tryToTake(id);
    }
  }

  async release(id: string): Promise<void> {
    const file = this.held.get(id);
    if (!file) return;
    this.held.delete(id);
    await unlessMissing(unlink(this.pathOf(id))).finally(() => file.close());
  }

  async releaseAll(): Promise<void> {
    for (const id of [...this.held.keys()]) await this.release(id);
  }

  private pathOf(id: string): string {
    return join(this.job.store, 'locks', hexOf(id));
  }

  private async tryToTake(id: string): Promise<void> {
    const file = await open(this.pathOf(id), 'w');
    let result = await flock(file, '--nonblock', `--conflict-exit-code=${TAKEN}`);
    if (result.code === TAKEN) {
      this.job.say(`Waiting for another import of layer ${hexOf(id).slice(0, 12)}`);
      result = await flock(file);
    }
    if (result.code !== 0)
      this.job.say(`The store has no locks, so work may be repeated: ${result.complaint}`);
    // The last holder removed the file, and a lock on that keeps nobody out.
    const [own, named] = await Promise.all(
      [file.stat(), stat(this.pathOf(id))].map((about) => about.catch(() => null)),
    );
    if (result.code !== 0 || (own && own.ino === named?.ino)) this.held.set(id, file);
    else await file.close();
  }
}
