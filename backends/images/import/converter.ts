// Turns a source's layers into the store's, each at most once.
import { createHash } from 'node:crypto';
import { chmod, lchown } from 'node:fs/promises';
import { RollboxError, errorFrom, failure } from '../../../actors/protocol/errors.js';
import { ROOT_PROJECT } from '../../../actors/protocol/projects.js';
import { ownerOf } from '../../../actors/runtime/project-images.js';
import { runTool } from '../../host/tools.js';
import { packFolder } from '../pack.js';
import { addLayer, hasLayer } from '../store.js';
import { readConversion, saveConversion, type Conversion } from './conversions.js';
import type { Job } from './job.js';
import { LayerLocks } from './locks.js';
import { LowerLayers, bytePath } from './lower-layers.js';
import type { Source, SourceLayer } from './source.js';
import type { Bytes } from './streams.js';
import { type Unpacked, unpack } from './unpack.js';

const NEW_FOLDER = { mode: 0o755, uid: 0, gid: 0 };
const BLOBS_KEPT = 16;

function blobsWith(earlier: Conversion | null, blob: SourceLayer['blob']): string[] {
  return [...new Set([...(earlier?.blobs ?? []), ...(blob ? [blob.digest] : [])])].slice(-BLOBS_KEPT);
}

export class Converter {
  converted = 0;
  downloadedBytes = 0;
  private readonly lower: LowerLayers;
  private readonly locks: LayerLocks;

  constructor(private readonly job: Job) {
    this.lower = new LowerLayers(job);
    this.locks = new LayerLocks(job);
  }

  /** Gives the store's layers, bottom to top. */
  async convertAll(source: Source): Promise<string[]> {
    const { layers } = source;
    const done = this.lower.digests;
    for (const { id } of layers) {
      const digest = await this.find(id);
      if (!digest) break;
      done.push(digest);
    }
    const rest = layers.slice(done.length);
    try {
      await this.locks.take(rest.map(({ id }) => id));
      const wanted: SourceLayer[] = [];
      for (const layer of rest) {
        if (!(await this.wasConverted(layer.id))) wanted.push(layer);
      }
      if (wanted.length > 0) this.downloadedBytes += await source.download(wanted);
      for (const layer of rest) {
        done.push((await this.find(layer.id)) ?? (await this.convert(source, layer)));
        await this.locks.release(layer.id);
      }
    } finally {
      await this.locks.releaseAll();
    }
    if (ownerOf(this.job.name ?? '').project !== ROOT_PROJECT) await this.verifyReused(source);
    return done;
  }

  /**
   * A registry checks who may have a blob, and not what a configuration says is in it. Without this, a project could
   * get another's layer by naming its id.
   */
  private async verifyReused(source: Source): Promise<void> {
    const { store, limits } = this.job;
    const unseen: SourceLayer[] = [];
    for (const layer of source.layers) {
      if (layer.blob && !(await readConversion(store, layer.id))?.blobs?.includes(layer.blob.digest))
        unseen.push(layer);
    }
    if (unseen.length > 0) this.downloadedBytes += await source.download(unseen);
    for (const layer of unseen) {
      const hash = createHash('sha256');
      let sizeBytes = 0;
      for await (const piece of layer.open()) {
        if ((sizeBytes += piece.length) > limits.layerBytes) break;
        hash.update(piece);
      }
      if (`sha256:${hash.digest('hex')}` !== layer.id)
        throw failure('invalid', `It is damaged or has changed: a layer's digest is not ${layer.id}.`);
      await this.locks.take([layer.id]);
      try {
        const record = await readConversion(store, layer.id);
        if (record)
          await saveConversion(store, layer.id, { ...record, blobs: blobsWith(record, layer.blob) });
      } finally {
        await this.locks.releaseAll();
      }
    }
  }

  /**
   * For an archive that may be one layer or may hold an image, which only unpacking shows. Gives what `look` makes
   * of its contents. If that is null, the archive is now converted as the layer `id`.
   */
  async convertUnless<T>(
    id: string,
    tar: Bytes,
    look: (tree: string) => Promise<T | null>,
  ): Promise<T | null> {
    if (await this.find(id)) return null;
    try {
      await this.locks.take([id]);
      if (await this.find(id)) return null;
      this.job.say('Unpacking the archive');
      const unpacked = await unpack(this.job, tar, this.lower, true);
      const found = await look(unpacked.tree);
      if (found) return found;
      this.job.say('Converting it to a layer');
      await this.keep({ id }, unpacked);
      return null;
    } finally {
      await this.locks.releaseAll();
    }
  }

  /** On top of any layers. If not on these, it is downloaded when its turn comes. */
  private async wasConverted(id: string): Promise<boolean> {
    for (const digest of Object.values((await readConversion(this.job.store, id))?.layers ?? {})) {
      if (await hasLayer(this.job.store, digest)) return true;
    }
    return false;
  }

  /** A hash of all that a conversion takes from the layers below. For most layers that is nothing. */
  private async footing({ unlisted, linksDown }: Pick<Unpacked, 'unlisted' | 'linksDown'>): Promise<string> {
    const folders = (await this.lower.folders(unlisted)).map((traits) => traits ?? NEW_FOLDER);
    const taken = [
      folders.map(({ mode, uid, gid }) => [mode, uid, gid]),
      linksDown ? this.lower.digests : [],
    ];
    return createHash('sha256').update(JSON.stringify(taken)).digest('hex');
  }

  private async find(id: string): Promise<string | null> {
    const record = await readConversion(this.job.store, id);
    const digest = record?.layers[await this.footing(record)];
    return digest && (await hasLayer(this.job.store, digest)) ? digest : null;
  }

  private async convert(source: Source, layer: SourceLayer): Promise<string> {
    const title = `layer ${this.lower.digests.length + 1} of ${source.layers.length}`;
    this.downloadedBytes += await source.download([layer]);
    this.job.say(`Converting ${title}`);
    try {
      const unpacked = await unpack(this.job, layer.open(), this.lower, false);
      if (unpacked.digest !== layer.id) {
        throw failure(
          'invalid',
          `It is damaged or has changed: its digest is ${unpacked.digest}, not ${layer.id}.`,
        );
      }
      return await this.keep(layer, unpacked);
    } catch (error) {
      if (!(error instanceof RollboxError)) throw error;
      throw errorFrom({ ...error.toJSON(), message: `The trouble is ${title}. ${error.message}` });
    }
  }

  private async keep(
    { id, blob }: Omit<SourceLayer, 'open'>,
    { tree, unlisted, linksDown }: Unpacked,
  ): Promise<string> {
    const { store } = this.job;
    // The unpacker found these paths by walking the finished tree, so no link is in any of them.
    for (const [index, traits] of (await this.lower.folders(unlisted)).entries()) {
      if (!traits) continue;
      await lchown(bytePath(tree, unlisted[index]!), traits.uid, traits.gid);
      await chmod(bytePath(tree, unlisted[index]!), traits.mode);
    }
    const file = `${tree}.erofs`;
    const footing = await this.footing({ unlisted, linksDown });
    await packFolder(tree, file, id + footing);
    const digest = await addLayer(store, file);
    const earlier = await readConversion(store, id);
    const layers = { ...earlier?.layers, [footing]: digest };
    await saveConversion(store, id, {
      unlisted: [...unlisted],
      linksDown,
      layers,
      blobs: blobsWith(earlier, blob),
    });
    await runTool('rm', ['-rf', tree, file]);
    this.converted++;
    return digest;
  }
}
