// How long the host has kept a machine waiting. Its own kernel cannot tell that from running.
import { readdirSync } from 'node:fs';
import { readKernelFile } from '../memory-use.js';
import { isErrno } from '../tools.js';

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

const stateOf = (folder: string): string | undefined => /\) (\w)/.exec(readKernelFile(folder, 'stat'))?.[1];

function threadsOf(pid: number): string[] {
  return readdirSync(`/proc/${pid}/task`).map((thread) => `/proc/${pid}/task/${thread}`);
}

/** Whether any thread of the process is in the middle of a read or a write. */
export function awaitsDisk(pid: number): boolean {
  try {
    return threadsOf(pid).some((folder) => stateOf(folder) === 'D');
  } catch (error) {
    if (isErrno(error, 'ENOENT', 'ESRCH')) return false;
    throw error;
  }
}

export class Waiting {
  readonly #threads: Thread[];
  #lookedAtMs = performance.now();

  /** Throws if there is no such process. */
  constructor(readonly pid: number) {
    this.#threads = threadsOf(pid)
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
      const state = stateOf(thread.folder);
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
