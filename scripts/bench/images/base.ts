// The base image as a folder: the bottom of every stack, and the source of all generated content.
import { DEFAULTS } from '../../../actors/protocol/limits.js';
import { runTool } from '../../../backends/host/tools.js';
import { layerPath, resolveImage } from '../../../backends/images/store.js';
import type { TemporaryNode } from '../../node/temporary-node.js';
import { filesUnder, packagesOf, type File } from './content.js';
import { heldFolder } from './remote.js';

export interface Base {
  readonly folder: string;
  readonly env: Readonly<Record<string, string>>;
  readonly packages: readonly File[][];
}

export async function mountBase(node: TemporaryNode): Promise<Base> {
  const { layers, env } = await resolveImage(node.store, DEFAULTS.image, []);
  const [layer, ...more] = layers;
  if (!layer || more.length > 0) throw new Error('The benchmark needs a base image of one layer.');
  const folder = await heldFolder(node, 'base');
  await node.hold(
    () =>
      runTool('mount', ['-t', 'erofs', '-o', 'ro,loop,nosuid,nodev', layerPath(node.store, layer), folder]),
    () => runTool('umount', ['--lazy', folder]),
  );
  return { folder, env, packages: packagesOf(await node.hold(() => filesUnder(folder))) };
}
