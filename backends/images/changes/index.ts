// Compares two stacks of layers in a process of its own, whose mounts end with it, and which a hung store may block.
import { fileURLToPath } from 'node:url';
import type { Line } from '../../../actors/cluster/fair-queue.js';
import { Turns } from '../../../actors/cluster/turns.js';
import { failure, messageOf } from '../../../actors/protocol/errors.js';
import type { ImageChanges } from '../../../actors/protocol/images.js';
import { runTool } from '../../host/tools.js';

const WORKER = fileURLToPath(new URL('./worker.js', import.meta.url));
const TIME_LIMIT = '1h';
const turns = new Turns(2);

export interface Comparison {
  readonly store: string;
  /** Digests, bottom to top. */
  readonly from: readonly string[];
  readonly to: readonly string[];
}

export async function changesBetween(comparison: Comparison, line: Line): Promise<ImageChanges> {
  if (comparison.from.join() === comparison.to.join()) return { changes: [], truncated: false };
  const worker = ['env', 'NODE_OPTIONS=', process.execPath, WORKER, JSON.stringify(comparison)];
  const args = ['--signal=KILL', TIME_LIMIT, 'unshare', '--mount', '--propagation=slave', ...worker];
  try {
    return JSON.parse(await turns.run(line, () => runTool('timeout', args))) as ImageChanges;
  } catch (error) {
    throw failure('layer-unreadable', `The images could not be compared: ${messageOf(error)}`);
  }
}
