// The format of a layer.
import { runTool } from '../host/tools.js';

/** Makes the EROFS file `file` of a local folder, for `addLayer`. Whiteouts are overlayfs's own. */
export async function packFolder(folder: string, file: string): Promise<void> {
  // With no data beside them, inodes share blocks, and a walk of the tree needs a third of the reads.
  await runTool('mkfs.erofs', ['--quiet', '-zlz4', '-Enoinline_data', file, folder]);
}
