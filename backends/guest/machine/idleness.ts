// The memory that a machine holds only to be quick: its translated code, and its workload's file cache.
import { setTimeout as delay } from 'node:timers/promises';
import type { Use } from '../../../actors/protocol/info.js';
import { MiB } from '../../host/memory-use.js';
import type { Machine } from '../../host/qemu/machine.js';
import type { InitClient } from './init-client.js';

/** Translating a command's code again costs some tenths of a second, which is little beside such a wait. */
export const SHED_AFTER_MS = 5000;
/** A machine whose memory has changed by less is not asked about its cache again, and so is left asleep. */
const CHANGE_MB = 4;
const ANSWER_WAIT_MS = 500;
/** The kernel makes its first report 2 s after pages are freed. */
const GIVE_BACK_WAIT_MS = 3500;

export class Idleness {
  #openSteps = 0;
  readonly #timer: NodeJS.Timeout;
  #cache = { sizeMb: 0, atMemoryMb: 0 };
  #isAsking = false;

  constructor(
    private readonly machine: Machine,
    private readonly init: InitClient,
  ) {
    this.#timer = setTimeout(
      () => this.#openSteps === 0 && machine.shedTranslations(),
      SHED_AFTER_MS,
    ).unref();
  }

  begin(): void {
    this.#openSteps++;
  }

  end(): void {
    if (--this.#openSteps === 0 && !this.init.isClosed) this.#timer.refresh();
  }

  close(): void {
    clearTimeout(this.#timer);
  }

  /** To the host, a machine's file cache is memory like any other. This counts it as cache, as far as is known. */
  async split(use: Use): Promise<Use> {
    const hasChanged = Math.abs(use.memoryMb - this.#cache.atMemoryMb) > CHANGE_MB;
    if (hasChanged && !this.#isAsking && this.machine.state === 'running') {
      await Promise.race([this.#ask(use.memoryMb), delay(ANSWER_WAIT_MS, null, { ref: false })]);
    }
    const cacheMb = Math.min(this.#cache.sizeMb, Math.floor(use.memoryMb));
    return { ...use, memoryMb: use.memoryMb - cacheMb, cacheMb: use.cacheMb + cacheMb };
  }

  /** Drops both, and waits a little for the machine's kernel to report the pages. The rest follow by themselves. */
  async giveBack(heldMb: () => Promise<number>): Promise<void> {
    const deadlineMs = performance.now() + GIVE_BACK_WAIT_MS;
    const beforeMb = await heldMb();
    const asked = Promise.all([this.init.ask('cache'), this.init.ask('drop-caches')]).catch(() => null);
    const answers = await Promise.race([asked, delay(GIVE_BACK_WAIT_MS, null, { ref: false })]);
    this.#cache = { sizeMb: 0, atMemoryMb: 0 };
    this.machine.shedTranslations();
    const droppedMb = Number(answers?.[0]) / MiB;
    while (droppedMb > CHANGE_MB && performance.now() < deadlineMs) {
      if (beforeMb - (await heldMb()) >= droppedMb) return;
      await delay(100);
    }
  }

  async #ask(atMemoryMb: number): Promise<void> {
    this.#isAsking = true;
    const bytes = Number(await this.init.ask('cache').catch(() => ''));
    this.#isAsking = false;
    this.#cache = { sizeMb: bytes > 0 ? Math.floor(bytes / MiB) : 0, atMemoryMb };
  }
}
