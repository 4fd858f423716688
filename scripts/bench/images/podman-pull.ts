// Podman's side of "cold": podman-pull.js FOLDER REFERENCE COMMAND prints its times and the command's output as JSON.
import { RUN_FLAGS, scratchPodman } from '../scratch-podman.js';

export interface Pulled {
  readonly pullMs: number;
  /** The pull and the run together. */
  readonly totalMs: number;
  readonly output: string;
}

const [folder = '', reference = '', command = ''] = process.argv.slice(2);
const podman = await scratchPodman(folder);
// Its storage is set up before the clock starts, as the node is.
await podman('images');

const startMs = performance.now();
await podman('pull', '--quiet', '--tls-verify=false', reference);
const pullMs = performance.now() - startMs;
const output = await podman('run', ...RUN_FLAGS, reference, 'sh', '-c', command);
console.log(JSON.stringify({ pullMs, totalMs: performance.now() - startMs, output } satisfies Pulled));
