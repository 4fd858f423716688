// The format of a layer.
import { runTool } from '../host/tools.js';

/** Makes the EROFS file `file` of a local folder, for `addLayer`. Whiteouts are overlayfs's own. */
export async function packFolder(folder: string, file: string): Promise<void> {
  await runTool('mkfs.erofs', ['--quiet', '-zlz4', file, folder]);
}
