import type { Line } from '../cluster/fair-queue.js';
import type { ImageChanges, ImageInfo, RegistryCredentials } from '../protocol/images.js';
import type { ResolvedImage } from '../protocol/options.js';

export interface ImagePage {
  /** In no useful order. A page may be empty and still have a `next`. */
  readonly images: readonly ImageInfo[];
  /** Says what is wrong with each record that could not be read. */
  readonly problems: readonly string[];
  readonly next: string | null;
}

/**
 * The layer store, which all nodes share. While it is slow or away, calls reject with `unavailable` within seconds;
 * `fetch` and `prefetch` take as long as they need.
 */
export interface Images {
  find(name: string): Promise<ImageInfo | null>;
  /** Every image that is there from the first page to the last comes once. `after` is the page before's `next`. */
  list(after: string | null): Promise<ImagePage>;
  /** Points the name, and the image's id, at layers that are in the store. It holds all three meanwhile. */
  save(name: string, image: ResolvedImage): Promise<ImageInfo>;
  /** Whether there was such a name. Its layers stay. */
  remove(name: string): Promise<boolean>;
  /** Whether the node's settings let it import `reference` from a registry. */
  mayFetch(reference: string): boolean;
  /** Imports from a registry. Calls for one image share the work, across nodes too. */
  fetch(
    reference: string,
    name: string,
    credentials: RegistryCredentials | null,
    line: Line,
  ): Promise<ImageInfo>;
  /** Reads the layers ahead of their use on this node, and says how many bytes that was. */
  prefetch(layers: readonly string[]): Promise<number>;
  /** How the files of two stacks of layers differ. It takes as long as it needs. Absent where layers hold no files. */
  changes?(from: readonly string[], to: readonly string[], line: Line): Promise<ImageChanges>;

  /** Whatever this process adds, saves or keeps while `work` runs stays held until `work` has settled. */
  holding<T>(work: () => Promise<T>): Promise<T>;
  /**
   * Inside `holding`: records a hold on the layers and names, then lifts every collection's condemnation of them, then says
   * whether all the layers are in the store. It enrols this cluster first.
   */
  keep(layers: readonly string[], names: readonly string[]): Promise<boolean>;
  /** The same for an image's name, id and layers, as a hold that nobody releases. It lapses after `LOAN_MS`. */
  lend(image: Pick<ImageInfo, 'name' | 'id' | 'layers'>): Promise<boolean>;

  readonly sweeper: Sweeper;
}

/** Between its requests, a caller can count on a content or cache name for this long. */
export const LOAN_MS = 3_600_000;
/** A hold or a draft of this age was left by a process that has died. */
export const ABANDONED_MS = 24 * 3_600_000;

/** Layers by digest, and records by name. */
export interface Items {
  readonly layers: readonly string[];
  readonly names: readonly string[];
}

export interface StoreUser {
  readonly cluster: string;
  /** Where it was last seen, for people. */
  readonly description: string;
}

/** What collection is made of; docs/store.md has the protocol. Each read sees all that ended before it began. */
export interface Sweeper {
  layers(): Promise<{ readonly digest: string; readonly sizeBytes: number }[]>;
  /** What is under a hold or a loan that has not lapsed, by any process. */
  held(): Promise<Items>;
  /** The enrolled clusters other than this one. */
  strangers(): Promise<StoreUser[]>;
  /** Strikes a cluster off. If it lives, its next `keep` enrols it again. */
  forget(cluster: string): Promise<void>;
  /** Removes nothing. `run` is a fresh id. */
  condemn(run: string, items: Items): Promise<void>;
  /** Removes the item if `run`'s condemnation of it stands, as one atomic act. False if that was lifted, or it is gone. */
  take(run: string, kind: keyof Items, item: string): Promise<boolean>;
  /** Lifts what is left of `run`'s condemnations. */
  dismiss(run: string): Promise<void>;
  /** Removes what crashes left, and index entries whose layer is gone. Gives how many, or how many it would. */
  tidy(dryRun: boolean): Promise<number>;
}
