// A raw disk with tiny-system.s on it: a foreign system that boots in a moment.
import { truncate } from 'node:fs/promises';
import { join } from 'node:path';
import { BACKENDS } from '../../host/programs.js';
import { runTool } from '../../host/tools.js';

export async function writeTinyDisk(path: string, sizeMb = 32): Promise<void> {
  const link = '-Wl,--oformat=binary,-Ttext=0x7c00,--build-id=none';
  await runTool('gcc', [
    '-nostdlib',
    '-static',
    link,
    '-o',
    path,
    join(BACKENDS, 'vm/testing/tiny-system.s'),
  ]);
  await truncate(path, sizeMb * 2 ** 20);
}
