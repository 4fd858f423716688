// Podman's side of "sustained": sustained-podman.js FOLDER LAYER SIZES prints its figures as JSON.
import { sustained } from '../samples.js';
import { BASE_IMAGE, RUN_FLAGS, podmanWithBase } from '../scratch-podman.js';
import type { SustainedSizes } from './sustained.js';

const [folder = '', layer = '', sizesJson = ''] = process.argv.slice(2);
const { podmanAlive, podmanConcurrency } = JSON.parse(sizesJson) as SustainedSizes;
const podman = await podmanWithBase(folder, layer);
const start = (): Promise<string> => podman('run', '--detach', ...RUN_FLAGS, BASE_IMAGE, 'sleep', 'infinity');
console.log(JSON.stringify(await sustained(podmanAlive, podmanConcurrency, start)));
