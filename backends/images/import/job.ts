// What passes between `importImage` and the process that does its work.
import type { ErrorData } from '../../../actors/protocol/errors.js';
import type { RegistryCredentials } from '../../../actors/protocol/images.js';
import type { ResolvedImage } from '../../../actors/protocol/options.js';
import type { DiskTraits } from '../disk-image.js';

/** docs/limits.md states them. */
export const IMPORT_LIMITS = {
  /** Of one layer or archive, unpacked. */
  layerBytes: 128 * 1024 ** 3,
  layerEntries: 10_000_000,
  /** A manifest, an index or an image's configuration. */
  documentBytes: 4 * 1024 ** 2,
  /** How long a registry may send nothing. */
  silenceMs: 300_000,
};

/** Paths are absolute. */
export interface Request {
  readonly store: string;
  /** As the user wrote it, so a path in it is relative to the working folder. */
  readonly source: string;
  readonly name: string | null;
  readonly credentials: RegistryCredentials | null;
  readonly authFile: string | null;
  readonly insecure: boolean;
  readonly platform: string | null;
  /** How a disk is to be booted. Empty for any other source. */
  readonly disk: Partial<Omit<DiskTraits, 'sizeBytes'>>;
  readonly limits: typeof IMPORT_LIMITS;
}

export interface Job extends Request {
  /** Local and empty. It goes when the job ends, and so does whatever the job has mounted. */
  readonly folder: string;
  say(message: string): void;
}

export interface Imported extends ResolvedImage {
  readonly name: string;
  /** Counts of the source's layers. */
  readonly converted: number;
  readonly reused: number;
  readonly downloadedBytes: number;
}

export type Report = { progress: string } | { imported: Imported } | { error: ErrorData };

/** Where the job finds the source "-". */
export const INPUT_FD = 3;
