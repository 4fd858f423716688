// Where things are in the layer store. These names are a stored format.
//
//   layers/<sha256>.erofs    named by content, never changed
//   images/<sha256>.json     one record for each image name, named by a hash of the name
//   imports/<sha256>.json    what a source layer was converted to (import/conversions.ts)
//   locks/<sha256>           who is converting a source layer (import/locks.ts)
//   holds/                   what work under way is about to name (holds.ts)
//   collecting/              what collections are about to remove (condemned.ts)
//   clusters/<id>.json       whose journals name layers of this store (enrolment.ts)
import { join } from 'node:path';
import type { Items } from '../../actors/ports/images.js';
import { sha256 } from '../../actors/protocol/codec.js';
import { failure } from '../../actors/protocol/errors.js';

export const DIGEST = /^sha256:([0-9a-f]{64})$/;
/** For one job that touches many files. Others must still get their turn. */
export const CALLS_AT_ONCE = 8;

export const FOLDERS = ['layers', 'images', 'imports', 'holds', 'collecting', 'clusters'] as const;

export const folderOf = (store: string, folder: (typeof FOLDERS)[number]): string => join(store, folder);

/** The digest without its algorithm, fit for a file name. */
export function hexOf(digest: string): string {
  const hex = DIGEST.exec(digest)?.[1];
  if (!hex) throw failure('invalid', `${JSON.stringify(digest)} is not a layer digest ("sha256:" and hex).`);
  return hex;
}

export function layerPath(store: string, digest: string): string {
  return join(folderOf(store, 'layers'), `${hexOf(digest)}.erofs`);
}

export function recordPath(store: string, name: string): string {
  return join(folderOf(store, 'images'), `${sha256(name)}.json`);
}

export function pathsOf(store: string, { layers, names }: Items): string[] {
  return [
    ...layers.map((digest) => layerPath(store, digest)),
    ...names.map((name) => recordPath(store, name)),
  ];
}
