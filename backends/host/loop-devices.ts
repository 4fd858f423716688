// What the kernel tells of a loop device, which is named as in "loop3".
import { readFileSync } from 'node:fs';
import { setTimeout as delay } from 'node:timers/promises';
import { runTool } from './tools.js';

const PROBE_MS = 30_000;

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

/** Whether a read that passes every cache of the kernel succeeds. */
export function answers(device: string): Promise<boolean> {
  const read = runTool('dd', [`if=/dev/${device}`, 'of=/dev/null', 'iflag=direct', 'bs=4096', 'count=1']);
  return Promise.race([read.then(() => true), delay(PROBE_MS, false, { ref: false })]).catch(() => false);
}
