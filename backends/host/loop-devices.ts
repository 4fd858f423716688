// What the kernel tells of a loop device, which is named as in "loop3".
import { randomInt } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { setTimeout as delay } from 'node:timers/promises';
import { runTool } from './tools.js';

const PROBE_MS = 30_000;
const PROBE_BLOCKS = 4;
const BLOCK_SECTORS = 8;
/** What a probe adds to a device's traffic. */
export const PROBE_SECTORS = PROBE_BLOCKS * BLOCK_SECTORS;

function attribute(device: string, name: string): string | null {
  try {
    return readFileSync(`/sys/block/${device}/${name}`, 'utf8').trim();
  } catch {
    return null;
  }
}

/** The kernel gives a device a new sequence number whenever it is attached or detached. */
export function sequenceOf(device: string): string | null {
  return attribute(device, 'diskseq');
}

export interface Traffic {
  /** Grows when a read ends, well or badly, and before the reader is woken. */
  readonly sectors: number;
  readonly inFlight: number;
}

export function trafficOf(device: string): Traffic {
  const fields = (attribute(device, 'stat') ?? '').split(/\s+/).map(Number);
  return { sectors: fields[2] ?? 0, inFlight: fields[8] ?? 0 };
}

/** At random, since a caching mount answers for what it has read before, even with its store away. */
async function readSomeBlocks(device: string): Promise<boolean> {
  const blocks = Math.floor(Number(attribute(device, 'size')) / BLOCK_SECTORS);
  const read = [`if=/dev/${device}`, 'of=/dev/null', 'iflag=direct', 'bs=4096', 'count=1'];
  for (let done = 0; done < PROBE_BLOCKS; done++) await runTool('dd', [...read, `skip=${randomInt(blocks)}`]);
  return true;
}

/** Whether reads that pass every cache of the kernel succeed. */
export function answers(device: string): Promise<boolean> {
  return Promise.race([readSomeBlocks(device), delay(PROBE_MS, false, { ref: false })]).catch(() => false);
}
