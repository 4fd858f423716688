import { encode, sha256 } from '../../actors/protocol/codec.js';
import type { ResolvedImage } from '../../actors/protocol/options.js';
import type { Files } from './files.js';

/** A sandbox's files at one instant, told by the steps that made them. */
export interface Layer {
  /** The sandbox that it was packed from. */
  readonly origin: string;
  /** The last step that had begun, and those up to it that had not ended. */
  readonly highWater: number;
  readonly unfinished: readonly number[];
  readonly counter: number;
  readonly files: Files | null;
}

export interface Named {
  readonly image: ResolvedImage;
  readonly savedAtMs: number;
}

export const BASE_IMAGE: ResolvedImage = {
  layers: [`sha256:${sha256('base')}`],
  env: {},
  user: 'root',
  workdir: '/',
};

const EMPTY: Layer = { origin: '', highWater: 0, unfinished: [], counter: 0, files: null };

/** What the shared layer store holds, with no delays and no faults. */
export class LayerStore {
  /** False while no node can reach it. */
  up = true;
  readonly layers = new Set(BASE_IMAGE.layers);
  readonly names = new Map<string, Named>([['base', { image: BASE_IMAGE, savedAtMs: 0 }]]);
  private readonly contents = new Map<string, Layer>([[BASE_IMAGE.layers[0]!, EMPTY]]);

  /** Equal content has one digest, so a layer may be added again. */
  add(layer: Layer): string {
    const { origin, highWater, unfinished, counter } = layer;
    const digest = `sha256:${sha256(encode([origin, highWater, unfinished, counter]))}`;
    this.layers.add(digest);
    this.contents.set(digest, layer);
    return digest;
  }

  holds({ layers }: Pick<ResolvedImage, 'layers'>): boolean {
    return layers.every((digest) => this.layers.has(digest));
  }

  /** A layer here holds all of a sandbox's files, so the top one hides the rest. It may have been collected since. */
  topOf({ layers }: ResolvedImage): Layer | undefined {
    return this.contents.get(layers.at(-1)!);
  }
}
