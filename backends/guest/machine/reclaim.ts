import pLimit from 'p-limit';
import type { Reclaimable } from '../../../actors/protocol/events.js';
import type { Runner } from '../../host/qemu/runner.js';
import type { MachineGuest } from './machine-guest.js';

const SAVES_AT_ONCE = 4;

/** Takes memory back from the machines of one runner. */
export class MachineReclaimer {
  readonly #saving = pLimit(SAVES_AT_ONCE);

  constructor(private readonly runner: Runner) {}

  /** Gives how many MiB. Only a frozen sandbox's memory can be had at once, by saving its machine. */
  async reclaim(id: string, guest: MachineGuest | null | undefined, what: Reclaimable): Promise<number> {
    this.runner.requireOpen();
    if (guest?.machine.state !== 'running') return 0;
    const heldMb = async (): Promise<number> => (await this.runner.measure([id]))[0]?.memoryMb ?? 0;
    const beforeMb = await heldMb();
    if (what === 'memory') await this.#saving(() => guest.save());
    if (guest.machine.state === 'running') await guest.idleness.giveBack(heldMb);
    return Math.max(0, beforeMb - (await heldMb()));
  }
}
