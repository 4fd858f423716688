import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import type { Rate } from '../samples.js';

/** Spawns `true` from a Node process that does nothing else, since a larger process forks more slowly. */
export async function bareSpawns(count: number, atOnce: number, signal: AbortSignal): Promise<Rate> {
  const script = fileURLToPath(new URL('./bare-spawns-main.js', import.meta.url));
  const { stdout } = await promisify(execFile)(process.execPath, [script, `${count}`, `${atOnce}`], {
    signal,
  });
  return JSON.parse(stdout) as Rate;
}
