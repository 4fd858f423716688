// Time as a machine has had it: without what its node has kept it waiting for a core or for the store.
import { trafficOf } from '../host/loop-devices.js';
import type { Machine } from '../host/qemu/machine.js';
import { pidOf, sharedDevicesOf } from '../host/qemu/qemu-process.js';
import { Waiting } from '../host/qemu/waiting.js';

/** Looks come at least once a second. A far longer gap means that the host stood still, perhaps with the machine. */
const LOOK_MS_MAX = 3000;

export class Patience {
  #waiting: Waiting | null = null;
  #devices: readonly string[] = [];
  #lookedAtMs = 0;
  #spentMs = 0;

  constructor(private readonly machine: Machine) {
    this.skip();
  }

  /** Leaves out the time since the last look. The machine may have a new process by now. */
  skip(): void {
    const { folder } = this.machine.berth;
    this.#lookedAtMs = performance.now();
    this.#devices = sharedDevicesOf(folder);
    try {
      this.#waiting = new Waiting(pidOf(folder));
    } catch {
      // Its process has ended, which its connections report.
      this.#waiting = null;
    }
  }

  spentMs(): number {
    const waitedMs = this.#waiting?.look(this.#devices.some((device) => trafficOf(device).inFlight > 0)) ?? 0;
    const spanMs = performance.now() - this.#lookedAtMs;
    this.#lookedAtMs += spanMs;
    if (this.machine.standsStill) return this.#spentMs;
    return (this.#spentMs += Math.min(spanMs - waitedMs, LOOK_MS_MAX));
  }
}
