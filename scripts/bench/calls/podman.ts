// Podman's side of "calls": podman.js FOLDER LAYER PROGRAMS CONCURRENCY prints how many it ran a second.
import { readdirSync } from 'node:fs';
import { inBurst } from '../samples.js';
import { BASE_IMAGE, RUN_FLAGS, podmanWithBase } from '../scratch-podman.js';

const [folder = '', layer = '', programs = '', concurrency = ''] = process.argv.slice(2);
const podman = await podmanWithBase(folder, layer);
const judge = (file: string): Promise<string> =>
  podman(
    'run',
    '--rm',
    ...RUN_FLAGS,
    `--volume=${programs}:/task:ro`,
    BASE_IMAGE,
    'python3',
    `/task/${file}`,
  );

const files = readdirSync(programs);
await judge(files[0] as string);
const { perSecond } = await inBurst(files.length, Number(concurrency), () => judge(files.pop() as string));
console.log(perSecond);
