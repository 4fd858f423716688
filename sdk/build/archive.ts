// The tar archives that ADD unpacks. As in Docker, content tells what is one, and the name does not.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { posix } from 'node:path';
import { pipeline, Readable } from 'node:stream';
import { createGunzip } from 'node:zlib';
import { extract, type Headers } from 'tar-stream';
import { messageOf } from '../../actors/protocol/errors.js';
import type { Entry } from './records.js';
import { Refusal } from './refusal.js';

type Chunks = AsyncIterable<Buffer>;

const BLOCK_BYTES = 512;
const GZIP = '1f8b08';
/** Node has no codec for these, so this machine's programs are used. */
const PROGRAMS = { xz: 'fd377a585a00', bzip2: '425a68', zstd: '28b52ffd' };
const KINDS: Partial<Record<string, Entry['kind']>> = {
  file: 'file',
  'contiguous-file': 'file',
  directory: 'folder',
  symlink: 'symlink',
  link: 'hard-link',
  fifo: 'pipe',
};
/** Every sandbox has its own, which cannot be written. */
const MOUNTED = /^\/(dev|proc|sys)(\/|$)/;

async function headOf(chunks: Chunks): Promise<Buffer> {
  let head = Buffer.alloc(0);
  for await (const chunk of chunks) {
    head = Buffer.concat([head, chunk]);
    if (head.length >= BLOCK_BYTES) break;
  }
  return head.subarray(0, BLOCK_BYTES);
}

async function* through(program: string, chunks: Chunks): Chunks {
  const child = spawn(program, ['-dc'], { stdio: ['pipe', 'pipe', 'ignore'] });
  await once(child, 'spawn').catch(() => {
    throw new Refusal(
      `ADD needs "${program}" on this machine to look into the file. Install it.`,
      'unsupported',
    );
  });
  const closed = once(child, 'close');
  // Input that is cut short makes the program fail.
  pipeline(Readable.from(chunks), child.stdin, () => {});
  try {
    yield* child.stdout;
    if ((await closed)[0] !== 0) throw new Error(`${program} cannot decompress it`);
  } finally {
    child.kill();
  }
}

async function* decompressed(read: () => Chunks): Chunks {
  const magic = (await headOf(read())).toString('hex', 0, 8);
  const program = Object.entries(PROGRAMS).find(([, start]) => magic.startsWith(start))?.[0];
  if (program) yield* through(program, read());
  else if (magic.startsWith(GZIP)) yield* pipeline(Readable.from(read()), createGunzip(), () => {});
  else yield* read();
}

/** By the checksum of its first header, which the oldest format has too. */
export async function isArchive(read: () => Chunks): Promise<boolean> {
  const head = await headOf(decompressed(read)).catch((error: unknown) => {
    if (error instanceof Refusal) throw error;
    return Buffer.alloc(0);
  });
  const sum = head.reduce((total, byte, index) => total + (index >= 148 && index < 156 ? 32 : byte), 0);
  return head.length === BLOCK_BYTES && sum === parseInt(head.toString('latin1', 148, 156), 8);
}

function entryOf(header: Headers & { pax?: object | null }, folder: string): Entry | null {
  const inside = (name: string): string => posix.resolve(folder, `.${posix.resolve('/', name)}`);
  const path = inside(header.name);
  if (path === inside('') || MOUNTED.test(path)) return null;
  const kind = KINDS[header.type ?? ''];
  if (!kind || Object.keys(header.pax ?? {}).some((key) => key.startsWith('GNU.sparse'))) {
    throw new Error(`${header.name} is a device or a sparse file`);
  }
  const target = header.linkname ?? '';
  return {
    kind,
    path,
    other: kind === 'hard-link' ? inside(target) : target,
    mode: header.mode,
    ids: [header.uid ?? 0, header.gid ?? 0],
    modifiedAtMs: header.mtime?.getTime(),
    sizeBytes: kind === 'file' ? header.size : 0,
  };
}

/** The archive's entries as they would lie in `folder`, each file followed by its content. */
export async function* unpacked(
  name: string,
  read: () => Chunks,
  folder: string,
): AsyncGenerator<Entry | Buffer> {
  const members = extract({ allowUnknownFormat: true });
  const source = Readable.from(decompressed(read));
  source.on('error', (error) => members.destroy(error)).pipe(members);
  try {
    for await (const member of members) {
      const entry = entryOf(member.header, folder);
      if (entry) yield entry;
      for await (const chunk of member) if (entry?.kind === 'file') yield chunk as Buffer;
    }
  } catch (error) {
    throw new Refusal(`Cannot unpack ${name}: ${messageOf(error)}.`);
  } finally {
    source.destroy();
  }
}
