// Podman's side of "speed": podman.js FOLDER LAYER SIZES prints its figures as JSON.
import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { inBurst, oneByOne, type Figures, type Sizes } from './samples.js';
import { RUN_FLAGS, run, scratchPodman } from './scratch-podman.js';

const IMAGE = 'localhost/rollbox-base';
const [folder = '', layer = '', sizesJson = ''] = process.argv.slice(2);
const sizes = JSON.parse(sizesJson) as Sizes;
if (process.pid !== 1) throw new Error('This makes mounts. Run it through "npm run bench" only.');

const [tree, archive] = [join(folder, 'tree'), join(folder, 'base.tar')];
mkdirSync(tree, { recursive: true });
await run('mount', '-t', 'erofs', '-o', 'ro,loop', layer, tree);
await run('tar', '--numeric-owner', '-C', tree, '-cf', archive, '.');
await run('umount', tree);

const podman = await scratchPodman(folder);

function podmanRun(mode: string, ...command: string[]): Promise<string> {
  return podman('run', mode, ...RUN_FLAGS, IMAGE, ...command);
}

await podman('import', '--quiet', archive, IMAGE);
await run('sync', '--file-system', folder);

const create = await oneByOne(sizes.creates, () => podmanRun('--rm', 'true'));
const container = await podmanRun('--detach', 'sleep', 'infinity');
const exec = await oneByOne(sizes.execs, () => podman('exec', container, 'true'));
const burst = await inBurst(sizes.burst, sizes.podmanConcurrency, () =>
  podmanRun('--detach', 'sleep', 'infinity'),
);
console.log(JSON.stringify({ create, exec, burst } satisfies Figures));
