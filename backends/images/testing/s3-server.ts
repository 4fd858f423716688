// An S3 server on loopback, in a process of its own that ends with this one.
import { spawn } from 'node:child_process';
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { createReadStream } from 'node:fs';
import { copyFile, link, mkdir, readdir, realpath, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { unlessMissing } from '../../host/tools.js';

export const BUCKET = 'store';
/** s3rver's fixed key, which is also its secret. */
export const ACCESS_KEY = 'S3RVER';

const PROGRAM = fileURLToPath(new URL('s3-process.js', import.meta.url));

export interface S3Server {
  readonly port: number;
  /** Puts the layers and images of a local store into the bucket. Layers are linked where they can be. */
  seed(store: string): Promise<void>;
  stop(): Promise<void>;
}

/** Writes an object as s3rver keeps it. */
async function place(file: string, key: string, isLayer: boolean): Promise<void> {
  const object = `${key}._S3rver_object`;
  if (isLayer && (await unlessMissing(realpath(object)))) return;
  if (isLayer) await link(file, object).catch(() => copyFile(file, object));
  else await copyFile(file, object);
  const hash = createHash('md5');
  for await (const chunk of createReadStream(file)) hash.update(chunk as Buffer);
  await writeFile(`${object}.md5`, hash.digest('hex'));
  await writeFile(`${key}._S3rver_metadata.json`, '{}');
}

export async function startS3(folder: string): Promise<S3Server> {
  await mkdir(folder, { recursive: true });
  // It signs the pages of a long listing with DES.
  const child = spawn(process.execPath, ['--openssl-legacy-provider', PROGRAM, folder, BUCKET], {
    stdio: ['pipe', 'pipe', 'ignore'],
    env: {},
    // Ctrl-C must leave the store there for the caller's clean-up.
    detached: true,
  });
  const ended = once(child, 'exit');
  const port = await new Promise<number>((resolve, reject) => {
    child.stdout.once('data', (line) => resolve(Number(String(line))));
    ended.then(() => reject(new Error('The S3 server ended before it listened.')), reject);
  });
  return {
    port,
    async seed(store) {
      for (const part of ['layers', 'images']) {
        await mkdir(join(folder, BUCKET, part), { recursive: true });
        for (const name of (await unlessMissing(readdir(join(store, part)))) ?? []) {
          const file = await realpath(join(store, part, name));
          await place(file, join(folder, BUCKET, part, name), part === 'layers');
        }
      }
    },
    async stop() {
      child.kill('SIGKILL');
      await ended;
    },
  };
}
