// What saving a machine as an image, and starting one from it, agree on.
import { closeSync, openSync, readSync } from 'node:fs';
import type { SandboxSpec } from '../../../actors/protocol/options.js';
import { type ProgramOptions, buildProgram } from '../../host/programs.js';
import type { MachineOrigin } from '../../images/memory-image.js';

/** The files of an image's state layer: all of the RAM, QEMU's state, and the writable disk as runs. */
export const PARTS = { memory: 'memory', state: 'state', disk: 'disk.runs' } as const;
/** The one file of a slot's layer. */
export const SLOT_FILE = 'slot';
/** In a machine's folder. */
export const ORIGIN_FILE = 'origin.json';

const UUID_AT = 1024 + 48;

export function limitsOf({ cpus, memoryMb, processesMax, diskMb }: SandboxSpec): MachineOrigin['limits'] {
  return { cpus, memoryMb, processesMax, diskMb: diskMb ?? null };
}

/** Of an unpacked copy of a layer. mkfs.erofs draws it at random. */
export function uuidOfCopy(path: string): string {
  const [file, uuid] = [openSync(path, 'r'), Buffer.alloc(16)];
  try {
    readSync(file, uuid, 0, uuid.length, UUID_AT);
    return uuid.toString('hex');
  } finally {
    closeSync(file);
  }
}

export function buildRuns(options: ProgramOptions): Promise<string> {
  return buildProgram(options, { name: 'runs', owner: 'microvm/memory' });
}
