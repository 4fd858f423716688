// Measures the file system of the node's home, and keeps a reserve on it for the moment when it runs out.
//
// One call to fallocate can take a whole disk between two looks. The reserve then gives the journal the room to
// record who is stopped for it. It goes in slices, since whoever filled the disk may still be writing.
import { mkdirSync, rmSync, statSync, statfsSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { DiskMeasure } from '../../actors/ports/backend.js';
import type { Logger } from '../../actors/ports/world.js';
import { MiB } from './memory-use.js';
import { runTool } from './tools.js';

const RESERVE_MB_MAX = 64;
const RESERVE_SHARE = 1 / 32;
const SLICES = 8;
const INODES_PER_SLICE = 8;
/** Many looks may fall into one instant, and must not take a slice each. */
const SLICE_EVERY_MS = 50;
/** Writes begin to fail a little before the count of free space reaches zero. */
const EXHAUSTED_BELOW_MB = 1;
const EXHAUSTED_BELOW_INODES = 2;
/** The reserve is taken only where this many times as much is free. */
const REFILL_ABOVE = 4;
const RETRY_MS = 10_000;

type Room = Omit<DiskMeasure, 'exhaustions'>;

/** Blocks that are reserved for root do not count as free: sandboxes cannot have them. */
export function roomAt(path: string): Room {
  const { bsize, blocks, bavail, files, ffree } = statfsSync(path);
  const mb = (count: number): number => Math.floor((count * bsize) / MiB);
  return { totalMb: mb(blocks), freeMb: mb(bavail), inodesTotal: files, inodesFree: ffree };
}

export class DiskWatch {
  #room: Room;
  #exhaustions = 0;
  #slices = 0;
  #freedAtMs = -Infinity;
  #failedAtMs = -Infinity;
  #refilling: Promise<void> | null = null;
  readonly #sliceBytes: number;

  /** The reserve is kept below `parent`. That of an earlier daemon is taken over. */
  static async open(parent: string, logger: Logger): Promise<DiskWatch> {
    const watch = new DiskWatch(parent, logger);
    watch.measure();
    await watch.#refilling;
    return watch;
  }

  private constructor(
    private readonly parent: string,
    private readonly logger: Logger,
  ) {
    this.#room = roomAt(parent);
    this.#sliceBytes = Math.ceil(
      (Math.min(RESERVE_MB_MAX, RESERVE_SHARE * this.#room.totalMb) * MiB) / SLICES,
    );
    const keptBytes = statSync(this.#path('bytes'), { throwIfNoEntry: false })?.size ?? 0;
    this.#slices = Math.min(SLICES, Math.floor(keptBytes / this.#sliceBytes));
  }

  /** One system call, unless the disk is full. After a failure it gives the last numbers. */
  measure(): DiskMeasure {
    try {
      this.#room = roomAt(this.parent);
      const { freeMb, inodesTotal, inodesFree } = this.#room;
      const inodes = inodesTotal > 0 ? inodesFree : Infinity;
      if (freeMb < EXHAUSTED_BELOW_MB || inodes < EXHAUSTED_BELOW_INODES) {
        this.#exhaustions++;
        this.#freeSlice();
      } else if (
        freeMb * MiB > REFILL_ABOVE * SLICES * this.#sliceBytes &&
        inodes > REFILL_ABOVE * SLICES * INODES_PER_SLICE
      ) {
        this.#refillIfDue();
      }
    } catch (err) {
      this.logger.debug({ err }, 'cannot measure the disk');
    }
    return { ...this.#room, exhaustions: this.#exhaustions };
  }

  #path(name: string | number = ''): string {
    return join(this.parent, 'reserve', String(name));
  }

  #freeSlice(): void {
    if (this.#slices === 0 || performance.now() - this.#freedAtMs < SLICE_EVERY_MS) return;
    this.#freedAtMs = performance.now();
    const left = --this.#slices;
    truncateSync(this.#path('bytes'), left * this.#sliceBytes);
    for (let index = 0; index < INODES_PER_SLICE; index++)
      rmSync(this.#path(left * INODES_PER_SLICE + index), { force: true });
    this.logger.warn({ slicesLeft: left }, 'the disk is full; freed a part of the reserve');
  }

  #refillIfDue(): void {
    if (this.#slices === SLICES || this.#refilling) return;
    if (performance.now() - this.#failedAtMs < RETRY_MS) return;
    this.#refilling = this.#refill()
      .catch((err: unknown) => {
        this.#failedAtMs = performance.now();
        this.logger.warn({ err }, 'cannot keep a reserve of disk');
      })
      .finally(() => (this.#refilling = null));
  }

  async #refill(): Promise<void> {
    mkdirSync(this.#path(), { recursive: true, mode: 0o700 });
    for (let index = 0; index < SLICES * INODES_PER_SLICE; index++) writeFileSync(this.#path(index), '');
    await runTool('fallocate', [
      '--posix',
      '--length',
      String(SLICES * this.#sliceBytes),
      this.#path('bytes'),
    ]);
    this.#slices = SLICES;
  }
}
