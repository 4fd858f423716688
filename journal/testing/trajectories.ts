// Writes made-up trajectories to a real journal.
import { encode } from '../../actors/protocol/codec.js';
import { errorData } from '../../actors/protocol/errors.js';
import { LIMITS } from '../../actors/protocol/limits.js';
import { sandboxKey } from '../../actors/protocol/subjects.js';
import { accepted, exec } from '../../actors/testing/given.js';
import type { Store } from '../index.js';

export function ran(number: number, command: unknown, stdout: unknown = '', more = {}): object[] {
  const bytes = typeof stdout === 'string' ? Buffer.from(stdout) : stdout;
  const result = {
    ...{
      kind: 'command',
      outcome: 'exited',
      exitCode: 0,
      signal: null,
      stdout: bytes,
      stderr: Buffer.alloc(0),
    },
    ...{
      stdoutSizeBytes: bytes.sizeBytes ?? bytes.length,
      stderrSizeBytes: 0,
      truncated: false,
      shellEnded: false,
    },
    ...{ durationMs: 5, cpuMs: 1, cpuWaitMs: 0, ...more },
  };
  return [accepted(number, exec(command)), { type: 'step-finished', number, result }];
}

export const ended = (reason: 'stopped' | 'lost' | 'evicted'): object => ({
  type: 'ended',
  reason,
  error: errorData(reason, `It was ${reason}.`),
});

export const annotated = (values: object): object => ({ type: 'annotated', values });

export class Author {
  atMs = Date.now();

  constructor(
    private readonly store: Store,
    private readonly project = 'default',
  ) {}

  keyOf(name: string): string {
    return sandboxKey(this.project, name, this.store.journal.shardCount);
  }

  /** One entry, a millisecond after the one before. */
  async append(name: string, events: object[], after: number): Promise<number> {
    const entry = { format: 1, counter: 0, writeId: 'made-up', atMs: this.atMs++, owner: null, events };
    const sequence = await this.store.journal.append(this.keyOf(name), encode(entry), after);
    if (sequence === 'conflict') throw new Error(`Someone else wrote to ${name}.`);
    return sequence;
  }

  /** An entry for each event. */
  async write(name: string, ...events: (object | object[])[]): Promise<void> {
    let after = (await this.store.journal.last(this.keyOf(name)))?.sequence ?? 0;
    for (const event of events.flat()) after = await this.append(name, [event], after);
  }

  async blob(name: string, sandboxId: string, blob: string, bytes: Buffer): Promise<object> {
    for (let index = 0; index * LIMITS.chunkBytes < bytes.length; index++) {
      const chunk = bytes.subarray(index * LIMITS.chunkBytes, (index + 1) * LIMITS.chunkBytes);
      await this.store.blobs.put({ key: this.keyOf(name), sandboxId, blob, index }, chunk);
    }
    return { blob, sizeBytes: bytes.length };
  }

  /** As retention does: no entry tells of it. */
  async purge(name: string): Promise<void> {
    const last = await this.store.journal.last(this.keyOf(name));
    await this.store.journal.purge(this.keyOf(name), last!.sequence + 1);
  }
}
