import type { Reclaimable } from '../../actors/protocol/events.js';
import { failure, type RollboxError } from '../../actors/protocol/errors.js';
import type { Box } from './box.js';
import type { Machine } from './machine.js';

export function hostShortage(): RollboxError {
  return failure('host-memory', 'The host ran out of memory and killed the command.');
}

/** A machine's memory and swap, and what its kernel does when they run out. File cache counts as available. */
export class Memory {
  private residentMb = 0;
  private swappedMb = 0;
  private othersMb = 0;

  constructor(
    private readonly machine: Machine,
    readonly totalMb: number,
    readonly swapTotalMb: number,
  ) {}

  get availableMb(): number {
    return Math.max(0, this.totalMb - this.othersMb - this.residentMb);
  }

  get swapFreeMb(): number {
    return this.swapTotalMb - this.swappedMb;
  }

  /** Sets what programs other than sandboxes take. */
  occupy(sizeMb: number): void {
    this.othersMb = sizeMb;
    this.relieve();
  }

  /** A box touches all that it has, and `sizeMb` more. It, or a command of any box, may die of that. */
  touch(box: Box, sizeMb = 0): void {
    this.change(box, box.swapMb + sizeMb, -box.swapMb);
    this.relieve();
  }

  free(box: Box, sizeMb = box.memoryMb + box.swapMb): void {
    const residentMb = Math.min(sizeMb, box.memoryMb);
    this.change(box, -residentMb, -Math.min(sizeMb - residentMb, box.swapMb));
  }

  /** Says how much it gave back. */
  reclaim(box: Box, what: Reclaimable): number {
    const { cacheMb } = box;
    box.cacheMb = 0;
    return cacheMb + (what === 'memory' ? this.pageOut(box, box.memoryMb) : 0);
  }

  private pageOut(box: Box, wantedMb: number): number {
    const sizeMb = Math.min(wantedMb, box.memoryMb, this.swapFreeMb);
    this.change(box, -sizeMb, sizeMb);
    return sizeMb;
  }

  private change(box: Box, residentMb: number, swappedMb: number): void {
    box.memoryMb += residentMb;
    box.swapMb += swappedMb;
    this.residentMb += residentMb;
    this.swappedMb += swappedMb;
  }

  /** Swaps if it can. Then the OOM killer takes the largest command, or else the largest sandbox. */
  private relieve(): void {
    const { machine } = this;
    const lackingMb = (): number => this.residentMb + this.othersMb - this.totalMb;
    while (lackingMb() > 0 && this.residentMb > 0) {
      const boxes = [...machine.boxes.values()].sort((one, other) => other.memoryMb - one.memoryMb);
      if (this.pageOut(boxes[0]!, lackingMb()) > 0) continue;
      machine.world.faults.add('host-oom-kill');
      const runs = boxes.flatMap((box) => (box.alive ? [...(box.runs?.values() ?? [])] : []));
      const [largest] = runs.sort((one, other) => other.heldMb - one.heldMb);
      if (largest?.heldMb) largest.finish(hostShortage());
      else machine.kill(boxes[0]!);
    }
  }
}
