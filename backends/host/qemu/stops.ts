// Why a machine has stopped, and whether it can go on.
//
// A disk that fails stops the machine, so the workload never sees the error and cannot be scored on it.
import { setTimeout as delay } from 'node:timers/promises';
import { z } from 'zod';
import type { Qmp } from './qmp.js';

/** The plan may have a `ringbuf` chardev of this id, with the kernel's console. */
export const CONSOLE = 'console';
const CONSOLE_BYTES = 65_536;

/** The ending of a machine that wrote past the plan's `fileBytesMax`. */
export const FILE_TOO_LARGE = 'the file of its disk may grow no further';

const RETRY_MS = 500;
const RETRIES = 4;
/** The node's disk guard makes room meanwhile. */
const RETRIES_WITHOUT_SPACE = 60;
/** A failure this long after the last one begins a new count. */
const SPELL_MS = 10_000;

const disks = z.array(z.object({ device: z.string(), 'io-status': z.string().default('ok') }));

export type StopVerdict = 'running' | 'resumed' | { readonly reason: string; readonly isCrash: boolean };

export class Stops {
  #failures = 0;
  #failedAtMs = -Infinity;
  #wasTooLarge = false;

  /** A retry raises the event again, so one that an earlier daemon heard is not missed. */
  constructor(private readonly qmp: Qmp) {
    qmp.listen((event, { reason }) => {
      if (event === 'BLOCK_IO_ERROR') this.#wasTooLarge = reason === 'File too large';
    });
  }

  async resolve(): Promise<StopVerdict> {
    for (; ; await delay(10)) {
      const status = await this.qmp.status();
      if (status === 'running') return 'running';
      if (status === 'shutdown' || status === 'guest-panicked')
        return { reason: await this.#crash(status), isCrash: true };
      if (status === 'internal-error')
        return { reason: 'the host could not run its processor', isCrash: false };
      const problem = status === 'io-error' ? await this.#diskProblem() : null;
      if (problem) return { reason: problem, isCrash: false };
      // An earlier daemon may have left a save under way, which has to end first.
      if (await this.#isMigrating()) await this.qmp.call('migrate_cancel');
      else if (status !== 'finish-migrate') return this.qmp.call('cont').then(() => 'resumed');
    }
  }

  async #isMigrating(): Promise<boolean> {
    const { status } = z
      .object({ status: z.string().default('none') })
      .parse(await this.qmp.call('query-migrate'));
    return !['none', 'completed', 'failed', 'cancelled'].includes(status);
  }

  async #crash(status: string): Promise<string> {
    const asked = this.qmp.call('ringbuf-read', { device: CONSOLE, size: CONSOLE_BYTES });
    const text = String(await asked.catch(() => ''));
    if (text.includes('rollbox-init: the guest has ended')) return 'it ended the agent inside it';
    const why = /Kernel panic - not syncing: ([ -~]{1,200})/.exec(text)?.[1];
    if (why) return `its kernel panicked (${why})`;
    return status === 'shutdown' ? 'it shut down or reset its machine' : 'its kernel panicked';
  }

  /** Null if it is worth another try. */
  async #diskProblem(): Promise<string | null> {
    const failed = disks.parse(await this.qmp.call('query-block')).find((disk) => disk['io-status'] !== 'ok');
    const isFull = failed?.['io-status'] === 'nospace';
    if (performance.now() - this.#failedAtMs > SPELL_MS) this.#failures = 0;
    this.#failedAtMs = performance.now();
    if (++this.#failures <= (isFull ? RETRIES_WITHOUT_SPACE : RETRIES)) return delay(RETRY_MS, null);
    if (isFull) return "its node's disk is full";
    if (this.#wasTooLarge) return FILE_TOO_LARGE;
    return `its node could not read or write its ${failed?.device.slice(0, 80) || 'disk'}`;
  }
}
