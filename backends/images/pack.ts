// The format of a layer.
import { sha256 } from '../../actors/protocol/codec.js';
import { runTool } from '../host/tools.js';

/** Stands for the time of packing. mkfs.erofs also lowers every later time to it, so it is in the year 2106. */
const PACKED_AT_SECONDS = 2 ** 32 - 1;

/**
 * Makes the EROFS file `file` of a local folder, for `addLayer`. Whiteouts are overlayfs's own.
 *
 * With an `identity`, one release of mkfs.erofs always makes the same file of the same folder. Different folders
 * need different ones: it becomes the UUID, by which overlayfs tells its layers apart.
 */
export async function packFolder(folder: string, file: string, identity?: string): Promise<void> {
  // With no data beside them, inodes share blocks, and a walk of the tree needs a third of the reads.
  const args = ['--quiet', '-zlz4', '-Enoinline_data', file, folder];
  if (identity === undefined) return void (await runTool('mkfs.erofs', args));
  const uuid = sha256(identity).replace(/^(.{8})(.{4})(.{4})(.{4})(.{12}).*/, '$1-$2-$3-$4-$5');
  await runTool('env', [`SOURCE_DATE_EPOCH=${PACKED_AT_SECONDS}`, 'mkfs.erofs', `-U${uuid}`, ...args]);
}
