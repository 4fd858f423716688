// Writes a raw disk that a BIOS boots: a partition with SYSLINUX and a kernel, and up to three more.
import { readFile, stat, truncate, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { MiB } from '../host/memory-use.js';
import { runTool } from '../host/tools.js';

const BOOT_CODE = '/usr/lib/syslinux/mbr/mbr.bin';

const SECTOR_BYTES = 512;
const [TABLE_OFFSET, ENTRY_BYTES] = [446, 16];
const [FAT16, LINUX, ACTIVE] = [0x0e, 0x83, 0x80];
const BOOT_SPARE_MB = 16;

export interface BootDisk {
  /** As Debian ships it. */
  readonly kernel: string;
  readonly initramfs: string;
  readonly kernelWords: readonly string[];
  /** Files with a file system each. */
  readonly partitions: readonly string[];
}

const wholeMb = async (file: string): Promise<number> => Math.ceil((await stat(file)).size / MiB);

async function makeBootPartition(file: string, disk: BootDisk, scratch: string): Promise<void> {
  const settings = join(scratch, 'syslinux.cfg');
  const entry = ['LABEL linux', 'LINUX vmlinuz', 'INITRD initrd', `APPEND ${disk.kernelWords.join(' ')}`];
  await writeFile(settings, ['DEFAULT linux', 'PROMPT 0', 'NOESCAPE 1', ...entry, ''].join('\n'));
  const sizeMb = (await wholeMb(disk.kernel)) + (await wholeMb(disk.initramfs)) + BOOT_SPARE_MB;
  const hidden = String(MiB / SECTOR_BYTES);
  await runTool('mformat', [
    '-C',
    '-i',
    file,
    '-t',
    String(sizeMb),
    '-h',
    '64',
    '-s',
    '32',
    '-H',
    hidden,
    '::',
  ]);
  const contents = { vmlinuz: disk.kernel, initrd: disk.initramfs, 'syslinux.cfg': settings };
  for (const [name, source] of Object.entries(contents))
    await runTool('mcopy', ['-i', file, source, `::${name}`]);
  await runTool('syslinux', ['--install', file]);
}

export async function writeBootDisk(path: string, disk: BootDisk, scratch: string): Promise<void> {
  const boot = join(scratch, 'boot.fat');
  await makeBootPartition(boot, disk, scratch);
  const first = Buffer.alloc(SECTOR_BYTES);
  (await readFile(BOOT_CODE)).copy(first);
  first.writeUInt16LE(0xaa55, SECTOR_BYTES - 2);
  let offsetMb = 1;
  for (const [index, file] of [boot, ...disk.partitions].entries()) {
    const sizeMb = await wholeMb(file);
    const entry = first.subarray(TABLE_OFFSET + index * ENTRY_BYTES);
    entry.set(index === 0 ? [ACTIVE, 0, 0, 0, FAT16] : [0, 0, 0, 0, LINUX]);
    entry.writeUInt32LE((offsetMb * MiB) / SECTOR_BYTES, 8);
    entry.writeUInt32LE((sizeMb * MiB) / SECTOR_BYTES, 12);
    await runTool('dd', [`if=${file}`, `of=${path}`, 'bs=1M', `seek=${offsetMb}`, 'conv=notrunc,sparse']);
    offsetMb += sizeMb;
  }
  await truncate(path, offsetMb * MiB);
  await writeFile(path, first, { flag: 'r+' });
}
