// Feeds a tar stream to program/unpack.c.
import { createHash } from 'node:crypto';
import { existsSync } from 'node:fs';
import { mkdtemp, readFile, readdir } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import type { Duplex } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { fileURLToPath } from 'node:url';
import { failure } from '../../../actors/protocol/errors.js';
import { publish } from '../../host/publish.js';
import { runTool, withLock } from '../../host/tools.js';
import { start } from './children.js';
import type { Job } from './job.js';
import type { LowerLayers } from './lower-layers.js';
import type { Bytes } from './streams.js';

/** C sources are not copied to dist/. */
const SOURCES = fileURLToPath(new URL('../../../../backends/images/import/program', import.meta.url));
const [REFUSED, NO_ROOM] = [65, 73];
/** Room in the stream for headers and padding. */
const BYTES_PER_ENTRY = 2048;

export interface Unpacked {
  readonly tree: string;
  /** Of the stream. */
  readonly digest: string;
  /** Folders that hold entries but have none of their own. Each character is one byte of the path. */
  readonly unlisted: readonly string[];
  /** Whether it took a file, or the names in their root, from the layers below. */
  readonly linksDown: boolean;
}

let compiled: Promise<string> | undefined;

/** It is linked to this machine's libarchive, so it is kept beside the jobs' folders and not in the store. */
async function compile(scratch: string): Promise<string> {
  const files = (await readdir(SOURCES)).sort().map((file) => join(SOURCES, file));
  const hash = createHash('sha256');
  for (const file of files) hash.update(await readFile(file));
  const path = join(scratch, `unpack-${hash.digest('hex').slice(0, 16)}`);
  if (existsSync(path)) return path;
  if (!existsSync('/usr/include/archive.h')) throw new Error('Install the package libarchive-dev.');
  const sources = files.filter((file) => file.endsWith('.c'));
  await withLock(join(scratch, 'compiling.lock'), async () => {
    if (existsSync(path)) return;
    await publish(path, (draft) =>
      runTool('gcc', ['-O1', '-D_GNU_SOURCE', '-o', draft, ...sources, '-larchive']),
    );
  });
  return path;
}

/** Without a digest to check it by, only the mark at its end shows that an archive is whole: that is `needsEnd`. */
export async function unpack(job: Job, tar: Bytes, lower: LowerLayers, needsEnd: boolean): Promise<Unpacked> {
  const program = await (compiled ??= compile(dirname(job.folder)));
  const tree = await mkdtemp(join(job.folder, 'tree-'));
  const { layerBytes, layerEntries } = job.limits;
  const args = [tree, lower.path, ...[layerBytes, layerEntries, Number(needsEnd)].map(String)];
  const child = start(program, args, ['pipe', 'pipe', 'pipe', 'pipe']);
  const output = buffer(child.process.stdout!);
  const stdin = child.process.stdin!.on('error', () => {});
  const channel = (child.process.stdio[3] as Duplex).on('error', () => {});
  let linksDown = false;
  let ownFailure: Error | undefined;
  const giveUp = (error: unknown): void => {
    ownFailure ??= error as Error;
    child.process.kill('SIGKILL');
  };
  channel.on('data', (letters: Buffer) => {
    if (letters.includes('O')) job.say('Files with an owner or group above 16777215 were given to 65534.');
    if (!letters.includes('L')) return;
    linksDown = true;
    lower.mount().then(() => channel.write('.'), giveUp);
  });

  const hash = createHash('sha256');
  try {
    let room = layerBytes + layerEntries * BYTES_PER_ENTRY;
    for await (const chunk of tar) {
      if ((room -= chunk.length) < 0)
        throw failure('invalid', `It unpacks to more than ${layerBytes} bytes.`);
      const written = new Promise((resolve) => stdin.write(chunk, resolve));
      hash.update(chunk);
      if (await written) break;
    }
    stdin.end();
  } catch (error) {
    giveUp(error);
  }

  const { code, complaint } = await child.ended;
  if (ownFailure) throw ownFailure;
  if (code === REFUSED) throw failure('invalid', `It is refused: ${complaint}.`);
  if (code === NO_ROOM)
    throw failure('store-full', `No room in ${dirname(job.folder)}: ${complaint}. Free some.`);
  if (code !== 0) throw new Error(`Unpacking failed: ${complaint}.`);
  const unlisted = (await output).toString('latin1').split('\0').slice(0, -1).sort();
  return { tree, digest: `sha256:${hash.digest('hex')}`, unlisted, linksDown };
}
