// Podman's side of "speed": podman.js FOLDER LAYER SIZES prints its figures as JSON.
import { inBurst, oneByOne, type Figures, type Sizes } from './samples.js';
import { BASE_IMAGE, RUN_FLAGS, podmanWithBase } from './scratch-podman.js';

const [folder = '', layer = '', sizesJson = ''] = process.argv.slice(2);
const sizes = JSON.parse(sizesJson) as Sizes;
const podman = await podmanWithBase(folder, layer);

function podmanRun(mode: string, ...command: string[]): Promise<string> {
  return podman('run', mode, ...RUN_FLAGS, BASE_IMAGE, ...command);
}

const create = await oneByOne(sizes.creates, () => podmanRun('--rm', 'true'));
const container = await podmanRun('--detach', 'sleep', 'infinity');
const exec = await oneByOne(sizes.execs, () => podman('exec', container, 'true'));
const burst = await inBurst(sizes.burst, sizes.podmanConcurrency, () =>
  podmanRun('--detach', 'sleep', 'infinity'),
);
console.log(JSON.stringify({ create, exec, burst } satisfies Figures));
