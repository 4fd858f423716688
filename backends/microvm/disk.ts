// A microVM's writable layer: an ext4 file system in a sparse file.
import { closeSync, constants, ftruncateSync, openSync } from 'node:fs';
import { geometryOf } from '../container/disk.js';
import { roomAt } from '../host/disk-watch.js';
import type { Launcher } from '../host/launcher.js';
import { isErrno } from '../host/tools.js';

export const DISK = 'disk';
/** Without `diskMb`. Mounting takes time and memory in proportion to the size. */
export const UNLIMITED_DISK_MB = 64 * 1024;

/** Those of a container's own file system: nothing survives a reboot, so there is no journal. */
const FEATURES =
  'none,extent,huge_file,flex_bg,uninit_bg,dir_nlink,extra_isize,sparse_super2,filetype,dir_index,large_dir,' +
  'large_file,ext_attr,64bit';

/** Direct I/O keeps the host from caching each page a second time. Not every file system has it. */
function takesDirectIo(path: string): boolean {
  try {
    closeSync(openSync(path, constants.O_RDONLY | constants.O_DIRECT));
    return true;
  } catch (error) {
    if (isErrno(error, 'EINVAL')) return false;
    throw error;
  }
}

export interface Disk {
  readonly sizeBytes: number;
  /** For QEMU's `-drive`. */
  readonly options: string;
}

export async function makeDisk(
  launcher: Launcher,
  path: string,
  diskMb: number | null | undefined,
): Promise<Disk> {
  const file = openSync(path, 'wx', 0o600);
  const { sizeBytes, inodes } = geometryOf(diskMb ?? Math.min(UNLIMITED_DISK_MB, roomAt(path).totalMb));
  try {
    ftruncateSync(file, sizeBytes);
  } finally {
    closeSync(file);
  }
  const format = ['mke2fs', '-qF', '-b4096', '-I256', '-m0', '-N', String(inodes), '-O', FEATURES];
  const extended = ['-E', 'lazy_itable_init=1,nodiscard,num_backup_sb=0'];
  await launcher.run([
    ['exec', 'env', 'MKE2FS_CONFIG=/dev/null', 'E2FSPROGS_SKIP_PROGRESS=1', ...format, ...extended, path],
  ]);
  return diskAt(path, sizeBytes);
}

/** Of a file that is there. */
export function diskAt(path: string, sizeBytes: number): Disk {
  const cache = `cache.direct=${takesDirectIo(path) ? 'on' : 'off'},cache.no-flush=on`;
  return { sizeBytes, options: `format=raw,file.filename=/vm/${DISK},file.locking=off,${cache}` };
}
