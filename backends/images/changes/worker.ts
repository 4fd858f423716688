// Mounts two stacks of layers and prints how they differ. It must have a mount namespace of its own.
import { mkdirSync } from 'node:fs';
import { messageOf } from '../../../actors/protocol/errors.js';
import { runTool } from '../../host/tools.js';
import { hexOf, layerPath } from '../layout.js';
import type { Comparison } from './index.js';
import { listChanges } from './walk.js';

/** Covered by a tmpfs. It is on every host, and can hold no store. */
const SCRATCH = '/dev/pts';

let mounts = 0;

/** Gives the mount point, whose name is short so that all layers fit in one mount option. */
async function mount(type: string, source: string, options: string): Promise<string> {
  const folder = String(mounts++);
  mkdirSync(folder);
  // Debian 13's mount(8) would otherwise use a call that takes 255 bytes of options.
  await runTool('env', ['LIBMOUNT_FORCE_MOUNT2=always', 'mount', '-t', type, '-o', options, source, folder]);
  return folder;
}

async function compare({ store, from, to }: Comparison): Promise<string> {
  await runTool('mount', ['-t', 'tmpfs', 'tmpfs', SCRATCH]);
  process.chdir(SCRATCH);
  const layers = new Map<string, string>();
  for (const digest of new Set([...from, ...to]))
    layers.set(hexOf(digest), await mount('erofs', layerPath(store, digest), 'ro,loop,nodev,nosuid,noexec'));
  const foldersOf = (stack: readonly string[]): string[] => stack.map((digest) => layers.get(hexOf(digest))!);

  let shared = 0;
  while (shared < from.length && from[shared] === to[shared]) shared++;
  const empty = (): Promise<string> => mount('tmpfs', 'tmpfs', 'ro');
  // With "xino" and stacks of one depth, a file of a shared layer has one inode number in both views.
  const view = async (stack: readonly string[]): Promise<string> => {
    const folders = [await empty(), ...foldersOf(stack)];
    while (folders.length <= Math.max(from.length, to.length)) folders.push(await empty());
    return mount(
      'overlay',
      'overlay',
      `ro,xino=on,redirect_dir=follow,lowerdir=${folders.reverse().join(':')}`,
    );
  };
  const own = foldersOf([...from.slice(shared), ...to.slice(shared)]);
  return JSON.stringify(listChanges(await view(from), await view(to), own));
}

try {
  process.stdout.write(await compare(JSON.parse(process.argv[2]!) as Comparison));
} catch (error) {
  process.stderr.write(messageOf(error));
  process.exitCode = 1;
}
