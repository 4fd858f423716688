// Reads the kernel's log for failed reads of block devices. The kernel keeps no count of them.
//
// A line is written before the reader learns of the failure, so it is there by the time that a step ends.
import { closeSync, constants, openSync, readSync } from 'node:fs';
import { isErrno } from './tools.js';

const RECORD_BYTES_MAX = 8192;
/** The kernel logs this many failed requests in a window, of all devices together, and drops the rest. */
export const LOG_LIMIT = { lines: 10, windowMs: 5000 } as const;

/** Priorities up to 3 are the kernel's own errors. No line whose start a workload can choose has one. */
const REQUEST = /^[0-3],[^;]*;[\w /-]+ error, dev (\S+), sector \d+ op 0x(\w+):/;
/** EROFS also logs reads that were interrupted or had no memory, which a workload can cause. These it cannot. */
const DAMAGE =
  /^[0-3],[^;]*;erofs:? \(device (\w+)\): (?!.*(?:ENOMEM|EINTR)).*(?:failed to decompress|bogus|corrupt|-117\b)/;

export interface ReadError {
  readonly device: string;
  /** `other` is a failed write or flush. It counts only against the log's limit, as `read` does too. */
  readonly kind: 'read' | 'damage' | 'other';
}

export function readErrorIn(record: string): ReadError | null {
  const [, failed, operation] = REQUEST.exec(record) ?? [];
  if (failed) return { device: failed, kind: operation === '0' ? 'read' : 'other' };
  const [, damaged] = DAMAGE.exec(record) ?? [];
  return damaged ? { device: damaged, kind: 'damage' } : null;
}

export interface News {
  readonly errors: readonly (ReadError & { readonly loggedAtMs: number })[];
  /** Lines may have gone unread: they were overwritten, or the log is closed to this process. */
  readonly incomplete: boolean;
}

/** Every step ends with a read that finds nothing, and that error's stack trace would cost more than the read. */
function readWithoutTrace(file: number, buffer: Buffer): number {
  const { stackTraceLimit } = Error;
  Error.stackTraceLimit = 0;
  try {
    return readSync(file, buffer);
  } finally {
    Error.stackTraceLimit = stackTraceLimit;
  }
}

export class ReadErrorLog {
  readonly #buffer = Buffer.alloc(RECORD_BYTES_MAX);
  #file: number | null = null;

  /** `cursor` is the number of the last line that has been read. */
  constructor(public cursor: number) {
    try {
      this.#file = openSync('/dev/kmsg', constants.O_RDONLY | constants.O_NONBLOCK);
    } catch {
      // `isOpen` tells.
    }
  }

  get isOpen(): boolean {
    return this.#file !== null;
  }

  /** One system call if there is nothing new. It reads no further than the line `last`. */
  readOn(last = Infinity): News {
    const errors: News['errors'][number][] = [];
    let incomplete = !this.isOpen;
    while (this.#file !== null && this.cursor < last) {
      let record: string;
      try {
        record = this.#buffer.toString('latin1', 0, readWithoutTrace(this.#file, this.#buffer));
      } catch (error) {
        // EPIPE says that unread lines were overwritten, and EAGAIN that there are no more.
        if (isErrno(error, 'EPIPE')) continue;
        incomplete ||= !isErrno(error, 'EAGAIN');
        break;
      }
      if (record === '') return { errors, incomplete: true };
      const [, sequence = 0, micros = 0] = record.split(',', 3).map(Number);
      if (sequence <= this.cursor) continue;
      incomplete ||= sequence > this.cursor + 1;
      this.cursor = sequence;
      const found = readErrorIn(record);
      if (found) errors.push({ ...found, loggedAtMs: micros / 1000 });
    }
    return { errors, incomplete };
  }

  close(): void {
    if (this.#file !== null) closeSync(this.#file);
    this.#file = null;
  }
}
