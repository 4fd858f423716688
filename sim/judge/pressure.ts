import type { NodeSettings } from '../../actors/settings.js';
import { defaultHeadroomMb } from '../../actors/supervisor/admission.js';
import type { Machine } from '../world/machine.js';

/** Below two headrooms; below one, if all in swap came back; below one; below a quarter, with little swap left. */
export type Shortage = 'tight' | 'oversold' | 'short' | 'desperate';

export function headroomOf({ memory }: Machine, settings: NodeSettings): number {
  return settings.memoryHeadroomMb ?? defaultHeadroomMb(memory.totalMb);
}

/** When each machine was last really short of memory. */
export class Pressure {
  private readonly lastAtMs = new Map<string, number>();
  private present: string[] = [];

  constructor(
    private readonly machines: readonly Machine[],
    private readonly settings: NodeSettings,
  ) {}

  /** Called after every turn. What the last call saw has lasted until now. */
  update(nowMs: number): void {
    for (const key of this.present) this.lastAtMs.set(key, nowMs);
    this.present = [];
    for (const machine of this.machines) {
      const { availableMb, swapFreeMb, swapTotalMb } = machine.memory;
      const headroomMb = headroomOf(machine, this.settings);
      if (availableMb < 2 * headroomMb) this.present.push(`${machine.name} tight`);
      if (availableMb - (swapTotalMb - swapFreeMb) < headroomMb)
        this.present.push(`${machine.name} oversold`);
      if (availableMb < headroomMb) this.present.push(`${machine.name} short`);
      if (availableMb < headroomMb / 4 && swapFreeMb < headroomMb)
        this.present.push(`${machine.name} desperate`);
    }
  }

  was(node: string, shortage: Shortage, sinceMs: number): boolean {
    const key = `${node} ${shortage}`;
    return this.present.includes(key) || (this.lastAtMs.get(key) ?? -Infinity) >= sinceMs;
  }
}
