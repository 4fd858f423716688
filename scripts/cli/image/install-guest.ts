// `rollbox image install-guest`.
import { installGuest } from '../../../backends/vm/index.js';
import { homeFolder } from '../../../sdk/home.js';
import { layerStoreOf, rememberedConfig } from '../../node/config.js';
import { NODE_PACKAGES, ensurePackages } from '../../setup/packages.js';
import { givenConfig } from '../node-flags.js';
import { print, say } from '../print.js';

export async function installGuestCommand(root: string): Promise<void> {
  const home = homeFolder();
  const store = layerStoreOf(home, { ...rememberedConfig(home), ...givenConfig({}) });
  if (process.getuid?.() === 0) await ensurePackages(NODE_PACKAGES, say);
  for (const path of await installGuest({ store, home, onProgress: say }, root)) print(path);
  say(`With these in its root file system, import the disk with "rollbox image import DISK --guest".`);
}
