// Writes folders as the layers of an OCI image, gzipped at the default level as image builders do.
import { spawn } from 'node:child_process';
import { createHash, type Hash } from 'node:crypto';
import { once } from 'node:events';
import { createWriteStream } from 'node:fs';
import { mkdir, rename, stat, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { createGzip } from 'node:zlib';

const TYPE = 'application/vnd.oci.image';

function hashing(hash: Hash) {
  return async function* (chunks: AsyncIterable<Buffer>): AsyncIterable<Buffer> {
    for await (const chunk of chunks) {
      hash.update(chunk);
      yield chunk;
    }
  };
}

async function writeLayer(blobs: string, root: string, index: number, signal: AbortSignal) {
  const [plain, packed, draft] = [createHash('sha256'), createHash('sha256'), join(blobs, `draft-${index}`)];
  const tar = spawn('tar', ['--numeric-owner', '--sort=name', '-C', root, '-cf', '-', '.'], {
    stdio: ['ignore', 'pipe', 'inherit'],
  });
  const gzip = createGzip({ chunkSize: 2 ** 20 });
  const [[code]] = await Promise.all([
    once(tar, 'close'),
    pipeline(tar.stdout, hashing(plain), gzip, hashing(packed), createWriteStream(draft), { signal }),
  ]);
  if (code !== 0) throw new Error(`tar could not read ${root}.`);
  const [{ size }, hex] = [await stat(draft), packed.digest('hex')];
  await rename(draft, join(blobs, hex));
  const descriptor = { mediaType: `${TYPE}.layer.v1.tar+gzip`, digest: `sha256:${hex}`, size };
  return { descriptor, diffId: `sha256:${plain.digest('hex')}` };
}

async function writeDocument(blobs: string, kind: string, value: object): Promise<object> {
  const bytes = Buffer.from(JSON.stringify(value));
  const hex = createHash('sha256').update(bytes).digest('hex');
  await writeFile(join(blobs, hex), bytes);
  return { mediaType: `${TYPE}.${kind}.v1+json`, digest: `sha256:${hex}`, size: bytes.length };
}

/** `roots` are bottom to top. */
export async function writeLayout(
  folder: string,
  roots: readonly string[],
  env: Readonly<Record<string, string>>,
  signal: AbortSignal,
): Promise<void> {
  const blobs = join(folder, 'blobs/sha256');
  await mkdir(blobs, { recursive: true });
  const layers = await Promise.all(roots.map((root, index) => writeLayer(blobs, root, index, signal)));
  const config = await writeDocument(blobs, 'config', {
    os: 'linux',
    architecture: process.arch === 'x64' ? 'amd64' : process.arch,
    config: { Env: Object.entries(env).map(([name, value]) => `${name}=${value}`) },
    rootfs: { type: 'layers', diff_ids: layers.map(({ diffId }) => diffId) },
  });
  const manifest = await writeDocument(blobs, 'manifest', {
    schemaVersion: 2,
    mediaType: `${TYPE}.manifest.v1+json`,
    config,
    layers: layers.map(({ descriptor }) => descriptor),
  });
  await writeFile(join(folder, 'index.json'), JSON.stringify({ schemaVersion: 2, manifests: [manifest] }));
  await writeFile(join(folder, 'oci-layout'), JSON.stringify({ imageLayoutVersion: '1.0.0' }));
}
