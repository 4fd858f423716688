// Files and folders as plain tar streams. A stream that ends without an error is whole.
import { createHash } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { open } from 'node:fs/promises';
import { createGunzip } from 'node:zlib';
import { failure, messageOf } from '../../../actors/protocol/errors.js';
import { start } from './children.js';

export type Bytes = AsyncIterable<Buffer>;

const CHUNK_BYTES = 1 << 20;
const GZIP = /^1f8b08/;
/** By the first bytes, in hex. zstd may begin with a frame that is to be skipped. */
const PROGRAMS = { zstd: /^(28b52ffd|5.2a4d18)/, xz: /^fd377a585a00/, bzip2: /^425a683.(314159|177245)/ };

const damaged = (cause: string): Error => failure('invalid', `It is damaged or cut short (${cause}).`);

export const bytesOf = (file: string): Bytes => createReadStream(file, { highWaterMark: CHUNK_BYTES });

export async function digestOf(bytes: Bytes): Promise<string> {
  const hash = createHash('sha256');
  for await (const chunk of bytes) hash.update(chunk);
  return `sha256:${hash.digest('hex')}`;
}

async function* outputOf(program: string, args: string[], refusal: (complaint: string) => Error): Bytes {
  const child = start(program, args, ['ignore', 'pipe', 'pipe']);
  try {
    yield* child.process.stdout! as Bytes;
    const { code, complaint } = await child.ended;
    if (code !== 0) throw code === null ? new Error(complaint) : refusal(complaint);
  } finally {
    child.process.kill('SIGKILL');
  }
}

/** `file` is absolute. */
export async function* decompressed(file: string): Bytes {
  const handle = await open(file);
  const { buffer } = await handle.read(Buffer.alloc(8), 0, 8, 0).finally(() => handle.close());
  const magic = buffer.toString('hex');
  const program = Object.entries(PROGRAMS).find(([, pattern]) => pattern.test(magic))?.[0];
  if (program)
    return yield* outputOf(program, ['-dc', ...(program === 'zstd' ? ['--long=31'] : []), file], damaged);
  if (!GZIP.test(magic)) return yield* bytesOf(file);
  const gunzip = createGunzip({ chunkSize: CHUNK_BYTES });
  const input = createReadStream(file, { highWaterMark: CHUNK_BYTES }).on('error', (error) =>
    gunzip.destroy(error),
  );
  try {
    yield* input.pipe(gunzip) as Bytes;
  } catch (error) {
    throw (error as NodeJS.ErrnoException).code?.startsWith('Z_') ? damaged(messageOf(error)) : error;
  } finally {
    input.destroy();
  }
}

/** The same bytes for as long as the folder is unchanged. What is mounted in it is left out. */
export function archived(folder: string): Bytes {
  const flags = [
    ...['--create', '--file=-', '--format=posix', '--sort=name', '--numeric-owner', '--one-file-system'],
    ...['--xattrs', '--pax-option=exthdr.name=pax,delete=atime,delete=ctime', `--directory=${folder}`, '.'],
  ];
  return outputOf('env', ['--unset=TAR_OPTIONS', 'tar', '--no-unquote', ...flags], (complaint) =>
    failure('invalid', `The folder cannot be read as it stands (${complaint}).`),
  );
}
