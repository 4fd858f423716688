// A swap file in a node's home. Swap belongs to the whole machine: any process may be paged into this file.
import { existsSync } from 'node:fs';
import { mkdir, readFile, realpath, rm, stat, statfs, writeFile } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { failure, messageOf } from '../../actors/protocol/errors.js';
import { MiB } from './memory-use.js';
import { runTool, unlessMissing } from './tools.js';

const SWAP_MB_MAX = 2 ** 24;
/** The journal is on the same disk, and must not find it full. */
const DISK_SPARE_MB = 256;
const SWAPOFF_TRIES = 5;

/** By the number that statfs(2) gives. */
const BTRFS = 0x9123683e;
const CANNOT_SWAP = new Map([
  [0x01021994, 'tmpfs'],
  [0x858458f6, 'ramfs'],
  [0x794c7630, 'an overlay'],
  [0x65735546, 'FUSE'],
  [0x2fc12fc1, 'ZFS'],
]);
const ELSEWHERE = 'Put ROLLBOX_HOME on ext4 or XFS, or give the machine swap yourself: Rollbox uses any.';

export function swapFile(home: string): string {
  return join(resolve(home), 'swap');
}

/** Null if the home's file is not in use as swap. */
async function swappedKiB(home: string): Promise<number | null> {
  const path = await unlessMissing(realpath(swapFile(home)));
  const table = (await unlessMissing(readFile('/proc/swaps', 'utf8'))) ?? '';
  for (const line of table.split('\n')) {
    const [name = '', , , used] = line.split(/[ \t]+/);
    const plain = name.replace(/\\([0-7]{3})/g, (_, octal: string) =>
      String.fromCharCode(parseInt(octal, 8)),
    );
    if (plain === path) return Number(used);
  }
  return null;
}

async function makeSwap(home: string, sizeMb: number): Promise<void> {
  const path = swapFile(home);
  const { type, bavail, bsize } = await statfs(home);
  const unfit = CANNOT_SWAP.get(type);
  if (unfit)
    throw failure('unsupported', `${home} is on ${unfit}, which cannot hold a swap file. ${ELSEWHERE}`);
  const freeMb = Math.floor((bavail * bsize) / MiB);
  if (sizeMb + DISK_SPARE_MB > freeMb) {
    throw failure(
      'invalid',
      `A swap file of ${sizeMb} MiB does not fit: the disk of ${home} has ${freeMb} MiB free, of which ` +
        `${DISK_SPARE_MB} must stay so. Ask for less, or make room.`,
    );
  }
  // It will hold the memory of sandboxes, secrets included.
  await writeFile(path, '', { mode: 0o600, flag: 'wx' });
  try {
    if (type === BTRFS) await runTool('chattr', ['+C', path]);
    await runTool('fallocate', ['--length', String(sizeMb * MiB), path]);
    await runTool('mkswap', [path]);
    await runTool('swapon', [path]);
  } catch (error) {
    await rm(path);
    throw failure('unsupported', `Cannot swap to ${path} (${messageOf(error)}). It takes root. ${ELSEWHERE}`);
  }
}

/** No harm if it is on already. Another size replaces the file, unless pages are in it. */
export async function addSwap({ home, sizeMb }: { home: string; sizeMb: number }): Promise<void> {
  if (!Number.isInteger(sizeMb) || sizeMb < 1 || sizeMb > SWAP_MB_MAX) {
    throw failure('invalid', `Swap must be a whole number of MiB from 1 to ${SWAP_MB_MAX}, not ${sizeMb}.`);
  }
  await mkdir(home, { recursive: true, mode: 0o700 });
  const usedKiB = await swappedKiB(home);
  if (usedKiB !== null) {
    const presentMb = (await stat(swapFile(home))).size / MiB;
    if (presentMb === sizeMb) return;
    if (usedKiB > 0) {
      throw failure(
        'invalid',
        `This node has ${presentMb} MiB of swap, and it is in use. Keep that size, or run "rollbox down" first.`,
      );
    }
  }
  await removeSwap(home);
  await makeSwap(home, sizeMb);
}

/** No harm if there is none. What is in the file is read back first, so end the home's sandboxes before. */
export async function removeSwap(home: string): Promise<void> {
  const path = swapFile(home);
  for (let tries = 1; (await swappedKiB(home)) !== null; tries++) {
    try {
      await runTool('swapoff', [path]);
    } catch (error) {
      if (tries < SWAPOFF_TRIES) await delay(200 * tries);
      else {
        throw new Error(
          `Cannot turn off the swap file ${path} (${messageOf(error)}). Other programs have pages in it, which ` +
            'need room. Free some memory, and try again.',
          { cause: error },
        );
      }
    }
  }
  await rm(path, { force: true });
}

export function swapLeftovers(home: string): string[] {
  return existsSync(swapFile(home)) ? [`swap file ${swapFile(home)}`] : [];
}
