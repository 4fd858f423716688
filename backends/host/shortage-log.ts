// Reads the kernel's log for kills whose cause lay above the victim's own cgroup.
//
// The kernel drops these lines when there are many, and a node inside a container may not read them at all. A line
// is therefore proof of a shortage, and the absence of one proves nothing.
import { constants } from 'node:fs';
import { type FileHandle, open } from 'node:fs/promises';
import { isErrno } from './tools.js';

const RECORD_BYTES_MAX = 8192;
const CGROUPS_KEPT = 4096;

/** A priority below 8 is the kernel's own. The victim's name, which a workload chooses, comes after all this. */
const KILL = /^[0-7],(\d+),[^;]*;oom-kill:.*?,(?:global_oom|oom_memcg=(.*?)),task_memcg=(.*?),task=/;

/** The last three names of a cgroup's path, which are the same from wherever it is seen. */
function tailOf(cgroup: string): string {
  return cgroup.split('/').slice(-3).join('/');
}

export function shortageIn(record: string): { cgroup: string; sequence: number } | null {
  const [, sequence, cause, victim] = KILL.exec(record) ?? [];
  return victim && cause !== victim ? { cgroup: tailOf(victim), sequence: Number(sequence) } : null;
}

export class ShortageLog {
  readonly #latest = new Map<string, number>();
  readonly #buffer = Buffer.alloc(RECORD_BYTES_MAX);
  #file: Promise<FileHandle | null>;

  constructor() {
    this.#file = open('/dev/kmsg', constants.O_RDONLY | constants.O_NONBLOCK).catch(() => null);
  }

  /** The log's number for the latest such kill in the memory cgroup at `folder`, or 0. */
  async latest(folder: string): Promise<number> {
    this.#file = this.#file.then((file) => file && this.#readOn(file));
    await this.#file;
    return this.#latest.get(tailOf(folder)) ?? 0;
  }

  async close(): Promise<void> {
    const file = this.#file;
    this.#file = Promise.resolve(null);
    await (await file)?.close();
  }

  async #readOn(file: FileHandle): Promise<FileHandle> {
    for (;;) {
      try {
        const { bytesRead } = await file.read(this.#buffer, 0, RECORD_BYTES_MAX, null);
        if (bytesRead === 0) return file;
        this.#note(this.#buffer.toString('utf8', 0, bytesRead));
      } catch (error) {
        // EPIPE says that unread records were overwritten, and EAGAIN that there are no more.
        if (!isErrno(error, 'EPIPE')) return file;
      }
    }
  }

  #note(record: string): void {
    const shortage = shortageIn(record);
    if (!shortage) return;
    this.#latest.delete(shortage.cgroup);
    this.#latest.set(shortage.cgroup, shortage.sequence);
    const [oldest = ''] = this.#latest.keys();
    if (this.#latest.size > CGROUPS_KEPT) this.#latest.delete(oldest);
  }
}
