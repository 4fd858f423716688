// Tells the guests while the node is short of memory, so that they do not charge commands for waiting on it.
//
// All guests hold one file open. It says until when the shortage counts, in microseconds on CLOCK_MONOTONIC, so it
// runs out by itself if the daemon dies.
import { constants } from 'node:fs';
import { type FileHandle, open } from 'node:fs/promises';
import { join } from 'node:path';
import type { Host, HostMeasure } from '../../actors/ports/backend.js';
import { backendFolder } from './folders.js';

const LOOK_MS = 100;
const LASTS_MS = 1000;
const SHORT_SHARE = 1 / 10;
const SHORT_MB_MAX = 1024;
/** Swap opens well before the shortage, since memory can go faster than this looks, and closes well after. */
const OPEN_BELOW = 3;
const CLOSE_ABOVE = 4;

export function shortageFile(home: string): string {
  return join(backendFolder(home), 'shortage');
}

export function judgeRoom(
  { memoryTotalMb, memoryAvailableMb }: HostMeasure,
  neededSwap: boolean,
): { isShort: boolean; needsSwap: boolean } {
  const shortMb = Math.min(SHORT_SHARE * memoryTotalMb, SHORT_MB_MAX);
  return {
    isShort: memoryAvailableMb < shortMb,
    needsSwap: memoryAvailableMb < (neededSwap ? CLOSE_ABOVE : OPEN_BELOW) * shortMb,
  };
}

export interface ShortageListener {
  onNeedsSwap(needsSwap: boolean): void;
  onError(error: unknown): void;
}

export class ShortageWatch {
  #timer: NodeJS.Timeout | undefined;
  #needsSwap = false;
  #isWriting = false;

  /** The file is never replaced, because running guests have it open. */
  static async open(home: string, host: Host): Promise<ShortageWatch> {
    const file = await open(shortageFile(home), constants.O_WRONLY | constants.O_CREAT, 0o600);
    const watch = new ShortageWatch(file, host);
    await watch.#write(0n);
    return watch;
  }

  private constructor(
    private readonly file: FileHandle,
    private readonly host: Host,
  ) {}

  start(listener: ShortageListener): void {
    this.#timer = setInterval(() => {
      const { isShort, needsSwap } = judgeRoom(this.host.measure(), this.#needsSwap);
      if (needsSwap !== this.#needsSwap) listener.onNeedsSwap((this.#needsSwap = needsSwap));
      if (!isShort || this.#isWriting) return;
      this.#write(process.hrtime.bigint() / 1000n + BigInt(LASTS_MS * 1000)).catch(listener.onError);
    }, LOOK_MS).unref();
  }

  close(): Promise<void> {
    clearInterval(this.#timer);
    return this.file.close();
  }

  async #write(untilUs: bigint): Promise<void> {
    this.#isWriting = true;
    await this.file
      .write(`${String(untilUs).padStart(19, '0')}\n`, 0)
      .finally(() => (this.#isWriting = false));
  }
}
