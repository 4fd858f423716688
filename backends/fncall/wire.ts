// The messages between the daemon and a warden. program/main.c is the other side.
import { posix } from 'node:path';
import type { Run } from '../../actors/ports/cells.js';

const WORK_FOLDER = '/call';
const NUMBER_BYTES = 8;
const [RUN, RUN_AND_KEEP, FORGET] = [0, 1, 2];
const VERDICTS = ['ran', 'timed-out', 'stalled', 'no-program', 'bad-file', 'broken'] as const;
const FILE_STATES = ['absent', 'present', 'too-large'] as const;

type Field = number | Uint8Array;

function numberOf(value: number): Buffer {
  const bytes = Buffer.allocUnsafe(NUMBER_BYTES);
  bytes.writeBigUInt64LE(BigInt(Math.ceil(value)));
  return bytes;
}

function message(fields: readonly Field[]): Buffer {
  const parts = fields.flatMap((field) =>
    typeof field === 'number' ? [numberOf(field)] : [numberOf(field.length), field],
  );
  return Buffer.concat([numberOf(parts.reduce((sum, part) => sum + part.length, 0)), ...parts]);
}

const words = (list: readonly string[]): Buffer => Buffer.from(list.map((word) => `${word}\0`).join(''));
const pathOf = (path: string): Buffer => words([posix.resolve(WORK_FOLDER, path)]);

export const FORGET_REQUEST = message([FORGET]);

export function runRequest(run: Run): Buffer {
  const { argv, limits } = run;
  const variables = Object.entries(run.env).map((pair) => pair.join('='));
  const files = Object.entries(run.files);
  return message([
    run.keep ? RUN_AND_KEEP : RUN,
    ...[limits.timeoutMs * 1000, (limits.cpuTimeoutMs ?? 0) * 1000, limits.cpus * 1000],
    ...[limits.outputBytesMax, limits.diskMb * 2 ** 20, run.returnBytesMax],
    words(argv.length > 0 ? [run.mergeStderr ? '1' : '0', String(argv.length), ...argv, ...variables] : []),
    run.stdin,
    files.length,
    ...files.flatMap(([path, content]) => [pathOf(path), content]),
    run.returnFiles.length,
    ...run.returnFiles.map(pathOf),
  ]);
}

interface Stream {
  readonly sizeBytes: number;
  readonly kept: Uint8Array;
}

export interface Ending {
  readonly verdict: (typeof VERDICTS)[number];
  /** As `wait` gives it. For 'no-program', 'bad-file' and 'broken' it is an errno, or 0. */
  readonly status: number;
  readonly badFileIndex: number;
  readonly spent: boolean;
  readonly durationMs: number;
  readonly cpuMs: number;
  readonly cpuWaitMs: number;
  /** Processes that were killed for memory, and how often the cell's own limit was the cause. */
  readonly kills: number;
  readonly limitHits: number;
  readonly stdout: Stream;
  readonly stderr: Stream;
  readonly files: readonly { readonly state: (typeof FILE_STATES)[number]; readonly content: Uint8Array }[];
}

export function parseEnding(reply: Buffer, fileCount: number): Ending {
  let at = 0;
  const number = (): number => Number(reply.readBigUInt64LE((at += NUMBER_BYTES) - NUMBER_BYTES));
  const bytes = (size = number()): Uint8Array => reply.subarray(at, (at += size));
  const stream = (): Stream => ({ sizeBytes: number(), kept: bytes() });
  return {
    ...{ verdict: VERDICTS[number()] ?? 'broken', status: number(), badFileIndex: number() },
    spent: number() !== 0,
    ...{ durationMs: number() / 1000, cpuMs: number() / 1000, cpuWaitMs: number() / 1000 },
    ...{ kills: number(), limitHits: number(), stdout: stream(), stderr: stream() },
    files: Array.from({ length: fileCount }, () => ({
      state: FILE_STATES[number()] ?? 'absent',
      content: bytes(),
    })),
  };
}

/** Gathers a warden's reply. It sends one at a time. */
export class ReplyReader {
  #pieces: Buffer[] = [];
  #sizeBytes = 0;
  #dueBytes = Infinity;

  /** Gives the reply, without its size, once it is whole. */
  add(piece: Buffer): Buffer | null {
    this.#pieces.push(piece);
    this.#sizeBytes += piece.length;
    if (this.#dueBytes === Infinity && this.#sizeBytes >= NUMBER_BYTES) {
      this.#dueBytes = NUMBER_BYTES + Number(Buffer.concat(this.#pieces, NUMBER_BYTES).readBigUInt64LE());
    }
    if (this.#sizeBytes < this.#dueBytes) return null;
    const whole = Buffer.concat(this.#pieces);
    [this.#pieces, this.#sizeBytes, this.#dueBytes] = [[], 0, Infinity];
    return whole.subarray(NUMBER_BYTES);
  }
}
