// A machine's serial port: two named pipes, and the log that recorder/program/recorder.c keeps of its output.
import { closeSync, constants, openSync, readSync, writeFileSync, writeSync } from 'node:fs';
import { join } from 'node:path';
import type { SerialReadWork, SerialWindow } from '../../actors/ports/screen.js';
import { SCREEN_LIMITS } from '../../actors/protocol/screen.js';
import type { Launcher } from '../host/launcher.js';
import type { Grant } from '../host/qemu/plan.js';
import { isErrno } from '../host/tools.js';

const [INPUT, OUTPUT, LOG] = ['serial.in', 'serial.out', 'serial.log'];
const COUNT_BYTES = 8;
/** The recorder writes this far ahead of its count. */
const PIECE_BYTES = 4096;
/** Twice what is read, so that the recorder can go on meanwhile. */
const RING_BYTES = 2 * SCREEN_LIMITS.serialLogBytes;

export const SERIAL_ARGS = ['-chardev', 'pipe,id=serial,path=/vm/serial', '-serial', 'chardev:serial'];
/** A pipe can be written on a read-only mount. */
export const SERIAL_FILES = [INPUT, OUTPUT].map((name): Grant => ({ name, access: 'read', path: name }));
export const recorderWords = (recorder: string): string[] => [recorder, OUTPUT, LOG];

export async function makeSerialPort(launcher: Launcher, folder: string): Promise<void> {
  // Written out, so that the log needs no more of the disk later.
  writeFileSync(join(folder, LOG), Buffer.alloc(COUNT_BYTES + RING_BYTES), { mode: 0o600 });
  await launcher.run([['exec', 'mkfifo', '--mode=666', join(folder, INPUT), join(folder, OUTPUT)]]);
}

export class SerialPort {
  readonly #log: number;
  /** Held open, so that input which the machine has not taken outlasts its being saved. */
  readonly #input: number;

  constructor(folder: string) {
    this.#log = openSync(join(folder, LOG), 'r');
    this.#input = openSync(join(folder, INPUT), constants.O_RDWR | constants.O_NONBLOCK);
  }

  /** How many bytes the machine has ever sent. */
  get sizeBytes(): number {
    const count = Buffer.alloc(COUNT_BYTES);
    readSync(this.#log, count, 0, COUNT_BYTES, 0);
    return Number(count.readBigUInt64LE());
  }

  /** Says how much of it the pipe took. */
  offer(data: Uint8Array): number {
    try {
      return writeSync(this.#input, data);
    } catch (error) {
      if (isErrno(error, 'EAGAIN')) return 0;
      throw error;
    }
  }

  look({ offset, until }: SerialReadWork): SerialWindow {
    const { log, logOffset } = this.#latest();
    const start = Math.min(Math.max(0, offset - logOffset), log.length);
    const at = until ? log.indexOf(until, start) : -1;
    const place = at < 0 ? { end: log.length, foundAt: null } : { end: at + until!.length, foundAt: at };
    return { kind: 'serial', log, logOffset, start, ...place };
  }

  close(): void {
    closeSync(this.#log);
    closeSync(this.#input);
  }

  #latest(): { log: Buffer; logOffset: number } {
    for (;;) {
      const { sizeBytes } = this;
      const log = Buffer.alloc(Math.min(sizeBytes, SCREEN_LIMITS.serialLogBytes));
      const logOffset = sizeBytes - log.length;
      const place = logOffset % RING_BYTES;
      const firstBytes = Math.min(log.length, RING_BYTES - place);
      readSync(this.#log, log, 0, firstBytes, COUNT_BYTES + place);
      readSync(this.#log, log, firstBytes, log.length - firstBytes, COUNT_BYTES);
      if (this.sizeBytes + PIECE_BYTES - logOffset <= RING_BYTES) return { log, logOffset };
    }
  }
}
