// The daemon's side of program/pack.c, which makes a layer of an overlay's writable folder.
import { createHash } from 'node:crypto';
import { type RollboxError, failure } from '../../actors/protocol/errors.js';
import type { Instruction } from './launcher.js';
import { SANDBOX_IDS } from './layer-mounts.js';

const GiB = 1024 ** 3;

export interface PackBounds {
  /** Of the layer. Holes do not count. */
  readonly bytes: number;
  /** What the layer may spend on sparse files beyond their data. It costs the workload no disk to ask for that. */
  readonly paddingBytes: number;
  readonly entries: number;
  readonly depth: number;
  /** The pack gives up before the disk has less free than this. */
  readonly spareBytes: number;
  readonly timeMs: number;
}

export const PACK_BOUNDS: PackBounds = {
  bytes: 64 * GiB,
  paddingBytes: 2 * GiB,
  entries: 2_000_000,
  depth: 4096,
  // Above the mark at which a node stops sandboxes for filling its disk.
  spareBytes: 2.25 * GiB,
  timeMs: 1_800_000,
};

export interface Pack {
  readonly upper: string;
  /** The mounted snapshot layer that lies right below `upper`, if that is one. */
  readonly earlier: string | null;
  /** Whether the new layer takes the place of `earlier`, and so holds its files too. */
  readonly merge: boolean;
  /** The layers below `upper`. The new one depends on them, so that no stack holds a layer twice. */
  readonly stack: readonly string[];
  /** Every folder below a live `upper`. With them, a new folder is told from one that replaces another. */
  readonly lower?: readonly string[];
  /** An empty file. Removing it ends the pack. */
  readonly file: string;
  readonly bounds: PackBounds;
}

export const uuidOf = (stack: readonly string[]): string =>
  createHash('sha256').update(stack.join()).digest('hex');

export function boundWords({
  bytes,
  paddingBytes,
  entries,
  depth,
  spareBytes,
  timeMs,
}: PackBounds): number[] {
  return [bytes, paddingBytes, entries, depth, spareBytes, timeMs];
}

export function packInstruction({
  upper,
  earlier,
  merge,
  stack,
  lower = [],
  file,
  bounds,
}: Pack): Instruction {
  return [
    ...(['pack', upper, earlier ?? '', file, uuidOf(stack), SANDBOX_IDS.first, SANDBOX_IDS.count] as const),
    ...boundWords(bounds),
    merge ? 'merge' : 'add',
    lower.join(':'),
  ];
}

function refusal(verdict: string, { bounds, stack }: Pack): RollboxError {
  const cannot = (why: string): RollboxError =>
    failure('cannot-snapshot', `The sandbox's files cannot be packed: ${why}. The sandbox itself works on.`);
  switch (verdict) {
    case 'bytes':
      return cannot(`its changes take more than ${bounds.bytes / GiB} GiB. Remove some`);
    case 'holes':
      return cannot(
        `the holes of its sparse files take more than ${bounds.paddingBytes / GiB} GiB to describe. Remove some`,
      );
    case 'entries':
      return cannot(`it has changed more than ${bounds.entries} files and folders. Remove some`);
    case 'names':
      return cannot("its folders' names and attributes take more than 256 MiB. Remove some");
    case 'depth':
      return cannot(`its folders nest more than ${bounds.depth} deep. Remove the deepest`);
    case 'xattrs':
      return cannot('a file has extended attributes that are too large, malformed or of an unknown kind');
    case 'malformed':
      return cannot('what its machine sent is no tree of files');
    case 'layers':
      return failure(
        'unsupported',
        `The image has ${stack.length} layers, which leaves no room for a snapshot. Use one with fewer.`,
      );
    case 'no-room':
      return failure(
        'overloaded',
        "This node's disk has no room to pack a snapshot. Free some, and try again.",
      );
    case 'changed':
      return failure(
        'unavailable',
        'A write did not end while the sandbox was frozen for its snapshot. Try again.',
      );
    case 'late':
      return failure(
        'stalled',
        `This node could not pack the files in ${bounds.timeMs / 1000} s. Check its disk.`,
      );
    case 'abandoned':
      return failure('unavailable', 'The snapshot was given up, as its sandbox or its node is stopping.');
    default:
      if (verdict.startsWith('failed ')) {
        return failure(
          'unavailable',
          `The machine could not read its files (${JSON.stringify(verdict)}). Try again.`,
        );
      }
      return failure('internal', `The packer answered ${JSON.stringify(verdict)}.`);
  }
}

/** A small disk keeps the same share free as the node's own marks do. */
export function boundsOn(diskBytes: number): PackBounds {
  return {
    ...PACK_BOUNDS,
    spareBytes: Math.floor(PACK_BOUNDS.spareBytes * Math.min(1, diskBytes / (8 * GiB))),
  };
}

/** Reads what the instruction printed. False if there were no changes to pack. */
export function wasPacked(verdict: string, pack: Pack): boolean {
  if (verdict !== 'packed' && verdict !== 'unchanged') throw refusal(verdict, pack);
  return verdict === 'packed';
}
