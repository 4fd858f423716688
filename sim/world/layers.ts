import type { Items } from '../../actors/ports/images.js';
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

export interface Hold {
  readonly items: Items;
  untilMs: number;
  /** The process that is yet to release it, if any. */
  owner: { readonly alive: boolean } | null;
}

export interface LayerObserver {
  named(name: string, image: ResolvedImage): void;
  /** A collection has removed it. */
  taken(kind: keyof Items, item: string): void;
}

/** Equal content has one digest, so a layer may be added again. */
export function digestOf({ origin, highWater, unfinished, counter }: Layer): string {
  return `sha256:${sha256(encode([origin, highWater, unfinished, counter]))}`;
}

/** What the shared layer store holds, with no delays and no faults. */
export class LayerStore {
  /** False while no node can reach it. */
  up = true;
  observer: LayerObserver | null = null;
  readonly layers = new Set(BASE_IMAGE.layers);
  readonly names = new Map<string, Named>([['base', { image: BASE_IMAGE, savedAtMs: 0 }]]);
  readonly holds = new Set<Hold>();
  readonly clusters = new Set<string>();
  /** By run. */
  readonly condemned = new Map<string, Record<keyof Items, Set<string>>>();
  private readonly contents = new Map<string, Layer>([[BASE_IMAGE.layers[0]!, EMPTY]]);

  add(layer: Layer): void {
    this.layers.add(digestOf(layer));
    this.contents.set(digestOf(layer), layer);
  }

  name(name: string, named: Named): void {
    this.names.set(name, named);
    this.observer?.named(name, named.image);
  }

  has(layers: readonly string[]): boolean {
    return layers.every((digest) => this.layers.has(digest));
  }

  held(nowMs: number): Items {
    const live = [...this.holds].filter(({ untilMs }) => untilMs > nowMs).map(({ items }) => items);
    return { layers: live.flatMap(({ layers }) => layers), names: live.flatMap(({ names }) => names) };
  }

  condemn(run: string, { layers, names }: Items): void {
    this.condemned.set(run, { layers: new Set(layers), names: new Set(names) });
  }

  reprieve({ layers, names }: Items): void {
    for (const run of this.condemned.values()) {
      for (const layer of layers) run.layers.delete(layer);
      for (const name of names) run.names.delete(name);
    }
  }

  take(run: string, kind: keyof Items, item: string): boolean {
    if (!this.condemned.get(run)?.[kind].delete(item) || !this[kind].delete(item)) return false;
    this.observer?.taken(kind, item);
    return true;
  }

  tidy(nowMs: number, dryRun: boolean): number {
    const lapsed = [...this.holds].filter(({ untilMs }) => untilMs <= nowMs);
    if (!dryRun) for (const hold of lapsed) this.holds.delete(hold);
    return lapsed.length;
  }

  /** A layer here holds all of a sandbox's files, so the top one hides the rest. It may have been collected since. */
  topOf({ layers }: ResolvedImage): Layer | undefined {
    return this.contents.get(layers.at(-1)!);
  }
}
