// Stops and restarts all the processes of a cgroup, unseen by them.
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { counter } from './hierarchies.js';
import { readKernelFile } from './memory-use.js';

/** A process that is not frozen by then waits for a core or a disk, and will run none of its own code. */
const FREEZE_WAIT_MS = 1000;

const FREEZERS = {
  1: { file: 'freezer.state', frozen: 'FROZEN', thawed: 'THAWED' },
  2: { file: 'cgroup.freeze', frozen: '1', thawed: '0' },
} as const;

export class Freezer {
  constructor(
    private readonly version: 1 | 2,
    private readonly folder: string,
  ) {}

  /** Null if there is no such freezer. 'freezing' lasts until the last process has stopped. */
  get state(): 'thawed' | 'freezing' | 'frozen' | null {
    const { file, thawed } = FREEZERS[this.version];
    const asked = readKernelFile(this.folder, file).trim();
    if (asked === '') return null;
    if (asked === thawed) return 'thawed';
    if (this.version === 1) return asked === 'FROZEN' ? 'frozen' : 'freezing';
    return counter(readKernelFile(this.folder, 'cgroup.events'), 'frozen') ? 'frozen' : 'freezing';
  }

  get isOn(): boolean {
    return (this.state ?? 'thawed') !== 'thawed';
  }

  /** A process that joins the cgroup later is frozen as it does. */
  async freeze(): Promise<void> {
    await this.#ask('frozen');
    const deadlineMs = performance.now() + FREEZE_WAIT_MS;
    for (let pauseMs = 1; this.state === 'freezing' && performance.now() < deadlineMs; pauseMs *= 2) {
      await delay(pauseMs);
    }
  }

  thaw(): Promise<void> {
    return this.#ask('thawed');
  }

  #ask(state: 'frozen' | 'thawed'): Promise<void> {
    const freezer = FREEZERS[this.version];
    return writeFile(join(this.folder, freezer.file), freezer[state], { flag: 'r+' });
  }
}
