// How long the host has kept a machine waiting. Its own kernel cannot tell that from running.
import { readdirSync } from 'node:fs';
import { readKernelFile } from '../memory-use.js';

interface Thread {
  readonly folder: string;
  ranMs: number;
  waitedMs: number;
  /** Counted already, before the kernel has it. */
  advanceMs: number;
}

function schedule(folder: string): [ranMs: number, waitedMs: number] {
  const [ranNs = 0, waitedNs = 0] = readKernelFile(folder, 'schedstat').split(' ').map(Number);
  return [ranNs / 1e6, waitedNs / 1e6];
}

export class Waiting {
  readonly #threads: Thread[];
  #lookedAtMs = performance.now();

  /** Throws if there is no such process. */
  constructor(readonly pid: number) {
    const folders = readdirSync(`/proc/${pid}/task`).map((thread) => `/proc/${pid}/task/${thread}`);
    this.#threads = folders
      .filter((folder) => readKernelFile(folder, 'comm').startsWith('CPU '))
      .map((folder) => {
        const [ranMs, waitedMs] = schedule(folder);
        return { folder, ranMs, waitedMs, advanceMs: 0 };
      });
  }

  /** Since the last look, for the processor that waited longest. `awaitsStore`: being idle counts too. */
  look(awaitsStore: boolean): number {
    const spanMs = performance.now() - this.#lookedAtMs;
    this.#lookedAtMs += spanMs;
    const waits = this.#threads.map((thread) => {
      const [ranMs, waitedMs] = schedule(thread.folder);
      const [ran, waited] = [ranMs - thread.ranMs, waitedMs - thread.waitedMs];
      const state = /\) (\w)/.exec(readKernelFile(thread.folder, 'stat'))?.[1];
      Object.assign(thread, { ranMs, waitedMs });
      // The kernel counts a wait for a core only when it ends.
      if (state === 'R' && ran === 0 && waited === 0) {
        thread.advanceMs += spanMs;
        return spanMs;
      }
      const fresh = Math.max(0, waited - thread.advanceMs);
      thread.advanceMs = 0;
      return awaitsStore || state === 'D' || state === 'T' ? Math.max(fresh, spanMs - ran) : fresh;
    });
    return Math.max(0, ...waits);
  }
}
