// An image before it is converted, wherever it comes from.
import type { ResolvedImage } from '../../../actors/protocol/options.js';
import type { Bytes } from './streams.js';

export type Settings = Omit<ResolvedImage, 'layers'>;

export interface SourceLayer {
  /** The digest of what `open` gives, which OCI calls its diff id. Checked when it is read. */
  readonly id: string;
  /** In a registry, the blob that is said to hold it. */
  readonly blob?: { readonly digest: string };
  /** A plain tar stream. */
  open(): Bytes;
}

export interface Source {
  /** For when the caller gives none. Empty if there is no telling. */
  readonly name: string;
  readonly settings: Settings;
  /** Bottom to top. */
  readonly layers: readonly SourceLayer[];
  /** Makes these ready to open, and says how many bytes that took from a network. A second time costs nothing. */
  download(layers: readonly SourceLayer[]): Promise<number>;
}

export interface DiskSource {
  readonly name: string;
  /** The path of a qcow2 or raw file. */
  readonly disk: string;
}

export const nothingToDownload = (): Promise<number> => Promise.resolve(0);
