// A disk for one side alone. The kernel's count for a device has every writer in it, the file system's own journal
// included, and nothing else that the machine is doing.
import { mkdir, readFile, rm, truncate, writeFile } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { runTool } from '../../../backends/host/tools.js';
import type { TemporaryNode } from '../../node/temporary-node.js';

const SECTOR_BYTES = 512;
/** Of the fields in a block device's `stat`. */
const SECTORS_WRITTEN = 6;

export interface CountedDisk {
  readonly folder: string;
  /** All that has been written so far, after flushing what was still in memory. */
  writtenBytes(): Promise<number>;
}

/** The file behind it is sparse, so `sizeMb` is only a ceiling. */
export async function countedDisk(node: TemporaryNode, name: string, sizeMb: number): Promise<CountedDisk> {
  const [folder, file] = [join(node.folder, name), join(node.folder, `${name}.ext4`)];
  await node.hold(
    async () => {
      await mkdir(folder);
      await writeFile(file, '');
      await truncate(file, sizeMb * 2 ** 20);
      await runTool('mkfs.ext4', ['-q', '-b', '4096', '-i', '8192', '-E', 'lazy_journal_init=1', file]);
      // Zeroing inode tables in the background would count as writes.
      await runTool('mount', ['-o', 'loop,noinit_itable', file, folder]);
    },
    async () => {
      await runTool('umount', ['--lazy', folder]);
      for (const path of [file, folder]) await rm(path, { recursive: true });
    },
  );
  const device = (await runTool('findmnt', ['--noheadings', '--output=SOURCE', folder])).trim();
  // Otherwise each byte would pass through the page cache twice, which slows the side that writes more.
  await runTool('losetup', ['--direct-io=on', device]);
  return {
    folder,
    async writtenBytes() {
      await runTool('sync', ['--file-system', folder]);
      const fields = (await readFile(`/sys/block/${basename(device)}/stat`, 'utf8')).trim().split(/\s+/);
      return Number(fields[SECTORS_WRITTEN]) * SECTOR_BYTES;
    },
  };
}
