// The archives that clients upload for COPY. Each is kept as an image of one file, so any node can build from it.
import { randomUUID } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { encode, sha256 } from '../../../actors/protocol/codec.js';
import { CACHE_PREFIX, SCRATCH } from '../../../actors/protocol/images.js';
import type { Cargo } from '../../build/cargo.js';
import type { Copy } from '../../build/recipe.js';
import { END, recordOf } from '../../build/records.js';
import { Refusal } from '../../build/refusal.js';
import { Workbench } from '../../build/workbench.js';
import type { Client } from '../../client/client.js';
import { recordsOfArchive } from './placement.js';
import type { UploadedCopy } from './steps.js';

export const UPLOAD_BYTES_MAX = 2 ** 30;
const ARCHIVE = '/archive';
/** Ends the sandbox of a node that was killed. */
const IDLE_TIMEOUT_MS = 900_000;

const uploadName = (hash: string): string => `${CACHE_PREFIX}e2b-files/${hash}`;

export async function hasUpload(client: Client, hash: string): Promise<boolean> {
  return (await client.images.find(uploadName(hash))) !== null;
}

/** `body` throws unless it gives all `sizeBytes`, and then nothing is kept. */
export async function storeUpload(
  client: Client,
  hash: string,
  body: AsyncIterable<Buffer>,
  sizeBytes: number,
  signal: AbortSignal,
): Promise<void> {
  async function* records(): AsyncGenerator<Buffer> {
    yield recordOf({ kind: 'file', path: ARCHIVE, mode: 0o644, sizeBytes });
    yield* body;
    yield END;
  }
  const work: Copy = {
    kind: 'copy',
    sources: [],
    to: ARCHIVE,
    owner: null,
    mode: null,
    unpacksArchives: false,
  };
  const step = {
    place: 'upload',
    text: hash,
    work,
    settings: { env: {}, user: 'root', workdir: '/' },
    notes: [],
  };
  const workbench = new Workbench(client, {}, signal);
  try {
    const snapshot = await workbench.perform(step, { digest: hash, records }, SCRATCH);
    await client.images.define({ name: uploadName(hash), from: snapshot ?? SCRATCH });
  } finally {
    await workbench.close();
  }
}

async function* recordsOfUpload(client: Client, copy: UploadedCopy): AsyncGenerator<Buffer> {
  if (!(await hasUpload(client, copy.filesHash)))
    throw new Refusal(`The files of ${copy.source} have not been uploaded. Build again.`, 'not-found');
  const name = `rollbox-build/${randomUUID()}`;
  const folder = await mkdtemp(join(tmpdir(), 'rollbox-upload-'));
  const file = join(folder, 'archive');
  try {
    const box = await client.sandbox({
      name,
      image: uploadName(copy.filesHash),
      idleTimeoutMs: IDLE_TIMEOUT_MS,
    });
    try {
      await box.files.download(ARCHIVE, file);
    } finally {
      await client.delete(name);
    }
    // It is only ever read here: the guest puts its members in place.
    yield* recordsOfArchive(() => createReadStream(file), copy);
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}

/** Named by the client's hash, so a cached step reads nothing. */
export function cargoOf(client: Client, copy: UploadedCopy): Cargo {
  return {
    digest: sha256(encode(['e2b', copy.filesHash, copy.source, copy.to, copy.mode])),
    records: () => recordsOfUpload(client, copy),
  };
}
