// What a guest answers. Nothing in it is trusted: whatever is out of bounds throws `Nonsense`.
import { constants } from 'node:fs';
import type { FileEntry, OutputPiece } from '../../actors/protocol/results.js';
import type { StepFacts } from './options.js';
import { FRAME_BYTES_MAX, Nonsense, PIECE_BYTES_MAX, PROTOCOL_VERSION, Reader } from './wire.js';

const VERDICTS = ['welcome', 'other-incarnation', 'replaced'] as const;

export interface Welcome {
  readonly verdict: 'welcome';
  readonly session: number;
  readonly highWater: number;
  readonly memo: Buffer;
  /** Counts what was added to this version of the protocol. */
  readonly revision: number;
}
export type Greeting =
  | Welcome
  | { readonly verdict: 'other-incarnation' | 'replaced' }
  | { readonly verdict: 'other-version'; readonly version: number };

export function greeting(reader: Reader): Greeting {
  const version = reader.u32();
  if (version !== PROTOCOL_VERSION) return { verdict: 'other-version', version };
  const verdict = VERDICTS[reader.u8(VERDICTS.length - 1)]!;
  if (verdict !== 'welcome') return { verdict };
  const [session, highWater, memo] = [reader.u32(), reader.u32(), reader.bytes(FRAME_BYTES_MAX)];
  return { verdict, session, highWater, memo, revision: reader.done ? 0 : reader.u32() };
}

export interface Piece extends OutputPiece {
  /** All that was written to the stream so far. */
  readonly sizeBytes: number;
}

function piece(reader: Reader, askedOffset: number): Piece {
  const [sizeBytes, offset, data] = [reader.u64(), reader.u64(), reader.bytes(PIECE_BYTES_MAX)];
  if (offset < askedOffset || (data.length > 0 && offset + data.length > sizeBytes)) {
    throw new Nonsense('a piece of output lies outside its stream');
  }
  return { sizeBytes, offset, data };
}

export function pieces(reader: Reader, stdoutOffset: number, stderrOffset: number): [Piece, Piece] {
  return [piece(reader, stdoutOffset), piece(reader, stderrOffset)];
}

/** In the order of `Stage` in program/step.h. */
const STAGES = [
  null,
  'forgotten',
  'no-process',
  'no-cgroup',
  'no-user',
  'no-folder',
  'no-shell',
  'no-terminal',
  'file-failed',
  'not-regular',
  'too-large',
  'helper-killed',
] as const;

export interface End {
  /** Why there is no result. */
  readonly failure: (typeof STAGES)[number];
  readonly errno: number;
  /** As from wait(2). */
  readonly status: number;
  readonly timedOut: boolean;
  readonly shellEnded: boolean;
  readonly cpuMs: number;
  readonly cpuWaitMs: number;
  readonly facts: StepFacts;
  /** The first piece of each stream. */
  readonly output: readonly [Piece, Piece];
}

export type Probed = Pick<End, 'failure' | 'errno'>;

export function probed(reader: Reader): Probed {
  return { failure: STAGES[reader.u8(STAGES.length - 1)] ?? null, errno: reader.u32() };
}

export function end(reader: Reader): End {
  const ms = (): number => reader.u64() / 1000;
  const failure = STAGES[reader.u8(STAGES.length - 1)] ?? null;
  const [errno, status, flags] = [reader.u32(), reader.u32(0xffff), reader.u8(7)];
  const [startedAtMs, endedAtMs, cpuMs, cpuWaitMs, sandboxCpuMs, starvedMs] = [
    ms(),
    ms(),
    ms(),
    ms(),
    ms(),
    ms(),
  ];
  const [oomKillsBefore, oomKillsAfter] = [reader.u64(), reader.u64()];
  if (endedAtMs < startedAtMs) throw new Nonsense('a step ended before it began');
  const stalled = (flags & 2) !== 0;
  return {
    failure,
    errno,
    status,
    timedOut: (flags & 1) !== 0,
    shellEnded: (flags & 4) !== 0,
    cpuMs,
    cpuWaitMs,
    facts: { startedAtMs, endedAtMs, oomKillsBefore, oomKillsAfter, sandboxCpuMs, starvedMs, stalled },
    output: pieces(reader, 0, 0),
  };
}

export function fed(reader: Reader, sizeBytes: number): { received: number; wantsMore: boolean } {
  return { received: reader.u64(sizeBytes), wantsMore: reader.u8(1) === 1 };
}

const ENTRY_TYPES: Readonly<Record<number, FileEntry['type']>> = {
  [constants.S_IFREG]: 'file',
  [constants.S_IFDIR]: 'directory',
  [constants.S_IFLNK]: 'symlink',
};
const NAME_BYTES_MAX = 1024;
export const ENTRY_BYTES_MAX = 16 + NAME_BYTES_MAX;

export function entries(listing: Buffer, entriesMax: number): FileEntry[] {
  const found: FileEntry[] = [];
  for (const reader = new Reader(listing); !reader.done;) {
    if (found.length === entriesMax) throw new Nonsense('a listing is over its limit');
    const [mode, sizeBytes, name] = [reader.u32(), reader.u64(), reader.bytes(NAME_BYTES_MAX).toString()];
    found.push({
      name,
      type: ENTRY_TYPES[mode & constants.S_IFMT] ?? 'other',
      sizeBytes,
      mode: mode & 0o7777,
    });
  }
  return found.sort((a, b) => (a.name < b.name ? -1 : a.name > b.name ? 1 : 0));
}
