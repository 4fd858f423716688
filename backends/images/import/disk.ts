// Imports a qcow2 or raw disk. It is written anew by a confined qemu-img, so that QEMU later opens only a plain qcow2.
import { existsSync } from 'node:fs';
import { chmod, chown, mkdir, open, readFile, rename, stat, statfs, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { type RollboxError, failure } from '../../../actors/protocol/errors.js';
import type { ResolvedImage } from '../../../actors/protocol/options.js';
import { buildProgram } from '../../host/programs.js';
import { runTool } from '../../host/tools.js';
import { DISK_BYTES_MAX, DISK_FILE, diskSettings } from '../disk-image.js';
import { packFolder } from '../pack.js';
import { addLayer, hasLayer } from '../store.js';
import { readConversion, saveConversion } from './conversions.js';
import type { Job } from './job.js';
import { bytesOf, digestOf } from './streams.js';

type Format = 'qcow2' | 'raw';

const QEMU_IMG = '/usr/bin/qemu-img';
const SECTOR_BYTES = 512;
const SPARE_BYTES = 256 * 2 ** 20;
const MEMORY_BYTES_MAX = 4 * 2 ** 30;
const CPU_SECONDS_MAX = 6 * 3600;
/** Where a conversion's record keeps a disk, apart from the same bytes as an archive. */
const FOOTING = 'disk';
/** gzip, zstd, xz and bzip2, whose bytes may look like a boot sector by chance. */
const COMPRESSED = /^(1f8b|28b52ffd|fd377a585a00|425a68)/;
const OTHER_FORMATS: Readonly<Record<string, RegExp>> = {
  vmdk: /^(KDMV|# Disk DescriptorFile)/,
  vhdx: /^vhdxfile/,
  vpc: /^conectix/,
  vdi: /^<<< .{1,40} Disk Image >>>/,
};

async function headOf(path: string): Promise<Buffer> {
  // Opening a pipe must not wait, nor take its first bytes.
  if (!(await stat(path)).isFile()) return Buffer.alloc(0);
  const file = await open(path);
  try {
    return (await file.read(Buffer.alloc(SECTOR_BYTES), 0, SECTOR_BYTES, 0)).buffer;
  } finally {
    await file.close();
  }
}

/** Null if the file is no disk. A raw one is known by its boot sector or partition table. */
export async function diskFormatOf(path: string): Promise<Format | null> {
  const head = await headOf(path);
  const text = head.toString('latin1');
  if (text.startsWith('QFI\xfb')) return 'qcow2';
  if (text.startsWith('ustar', 257) || COMPRESSED.test(head.toString('hex', 0, 6))) return null;
  const other = Object.keys(OTHER_FORMATS).find((name) => OTHER_FORMATS[name]!.test(text));
  if (other) {
    throw failure(
      'unsupported',
      `It is a ${other} disk. Convert it with "qemu-img convert -f ${other} -O qcow2".`,
    );
  }
  return text.endsWith('\x55\xaa') ? 'raw' : null;
}

const damaged = (how: string): RollboxError => failure('invalid', `The disk is damaged: ${how}`);

/** The offsets are those of the qcow2 header. Gives the disk's size. */
function checkHeader(head: Buffer): number {
  const features = head.readUInt32BE(4) >= 3 ? head.readBigUInt64BE(72) : 0n;
  const flatten = 'If you trust it, make one file of it with "qemu-img convert -O qcow2".';
  if (head.readBigUInt64BE(8) !== 0n) throw failure('unsupported', `The disk has a backing file. ${flatten}`);
  if (features & 4n) throw failure('unsupported', `The disk keeps its data in another file. ${flatten}`);
  if (head.readUInt32BE(32) !== 0) throw failure('unsupported', 'The disk is encrypted. Decrypt it first.');
  if (features & 2n) throw damaged('it is marked as corrupt.');
  return Number(head.readBigUInt64BE(24));
}

/** Runs it as a user of its own, with no network, and with no files but the system's programs and these two. */
async function confinedQemuImg(
  { folder }: Job,
  outputBytesMax: number,
  args: readonly string[],
): Promise<{ code: number | null; words: string }> {
  const keeper = await buildProgram({ store: folder, home: folder }, { name: 'keeper', owner: 'host/qemu' });
  const grants = ['read', 'source', '/vm/source', 'write', DISK_FILE, '/vm/output'];
  const limits = ['/usr/bin/prlimit', `--data=${MEMORY_BYTES_MAX}`, `--cpu=${CPU_SECONDS_MAX}`];
  const run = ['run', 'file-bytes', String(outputBytesMax), ...grants, '--', ...limits, QEMU_IMG];
  await runTool('env', ['-C', folder, keeper, ...run, ...args]);
  for (; ; await delay(20)) {
    const log = await readFile(join(folder, 'qemu.log'), 'utf8');
    const end = /(?:exit (\d+)|killed by \w+)\n$/.exec(log);
    if (end)
      return { code: end[1] ? Number(end[1]) : null, words: log.split('\n')[0]!.replaceAll('/vm/', '') };
  }
}

async function convert(job: Job, format: Format, id: string): Promise<string> {
  const { bavail, bsize } = await statfs(job.folder);
  const roomBytes = Math.max(0, Math.floor((bavail * bsize - SPARE_BYTES) / 2));
  const bytesMax = Math.min(job.limits.layerBytes, roomBytes);
  const [output, tree] = [join(job.folder, DISK_FILE), join(job.folder, 'disk')];
  await writeFile(output, '');
  if (format === 'qcow2') {
    job.say('Checking the disk');
    const { code, words } = await confinedQemuImg(job, bytesMax, ['check', '-f', format, '/vm/source']);
    // With 3, it only has clusters that nothing uses.
    if (code !== 0 && code !== 3) throw damaged(words);
  }
  job.say('Converting the disk');
  const args = ['convert', '-f', format, '-O', 'qcow2', '/vm/source', '/vm/output'];
  const { code, words } = await confinedQemuImg(job, bytesMax, args);
  if (/File too large/.test(words) && bytesMax === job.limits.layerBytes)
    throw failure('invalid', `The disk holds more than ${bytesMax} bytes.`);
  if (/File too large|No space left/.test(words))
    throw failure('store-full', `${job.folder} has no room for twice the disk's data. Use --scratch.`);
  if (code !== 0) throw damaged(words);
  job.say('Packing it as a layer');
  await chown(output, 0, 0);
  await chmod(output, 0o644);
  await mkdir(tree);
  await chmod(tree, 0o755);
  await rename(output, join(tree, DISK_FILE));
  await packFolder(tree, `${tree}.erofs`, id + FOOTING);
  const digest = await addLayer(job.store, `${tree}.erofs`);
  await saveConversion(job.store, id, { unlisted: [], linksDown: false, layers: { [FOOTING]: digest } });
  return digest;
}

export async function importDisk(job: Job, path: string): Promise<ResolvedImage & { converted: number }> {
  if (!existsSync(QEMU_IMG))
    throw failure('unsupported', 'It is a disk, which takes the package qemu-utils.');
  job.say('Reading the disk');
  // What is checked must be what is converted, and the confined user must be able to read it.
  const source = join(job.folder, 'source');
  await runTool('cp', ['--reflink=auto', '--sparse=always', '--', path, source]);
  await chmod(source, 0o444);
  const format = (await diskFormatOf(source)) ?? 'raw';
  const givenBytes = format === 'qcow2' ? checkHeader(await headOf(source)) : (await stat(source)).size;
  const sizeBytes = Math.ceil(givenBytes / SECTOR_BYTES) * SECTOR_BYTES;
  if (sizeBytes === 0 || sizeBytes > DISK_BYTES_MAX)
    throw failure(
      'invalid',
      `The disk's size is ${sizeBytes} bytes, and must be from 1 to ${DISK_BYTES_MAX}.`,
    );
  const id = await digestOf(bytesOf(source));
  const known = (await readConversion(job.store, id))?.layers[FOOTING];
  const kept = known && (await hasLayer(job.store, known)) ? known : null;
  const { firmware = 'bios', bus = 'virtio', guest = false } = job.disk;
  return {
    layers: [kept ?? (await convert(job, format, id))],
    ...diskSettings({ firmware, bus, guest, sizeBytes }),
    converted: kept ? 0 : 1,
  };
}
