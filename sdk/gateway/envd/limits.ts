import { LIMITS } from '../../../actors/protocol/limits.js';

const MiB = 1024 * 1024;

/** Bounds of E2B's data plane. docs/limits.md states them. */
export const ENVD_LIMITS = {
  /** One request of the Connect protocol, or one frame of a stream. Input takes a third more, as base64. */
  messageBytes: 16 * MiB,
  /** One upload, with all its files, before and after gzip. */
  uploadBytes: LIMITS.fileBytes,
  uploadFiles: 10_000,
  /** What the gateways of one node hold on disk for uploads under way. */
  spooledBytes: 4 * LIMITS.fileBytes,
  /** The names and values of one file's metadata. File systems keep them in one block. */
  metadataBytes: 2048,
  tagChars: 256,
  /** Access tokens that one node keeps, to try signed URLs against. */
  signers: 20_000,
  /** Signed URLs that wait for that on one node. They come with no other credential. */
  signatureSearches: 256,
} as const;
