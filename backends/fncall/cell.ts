// The daemon's side of one warden.
import type { Socket } from 'node:net';
import type { Cell, Run, RunEnd } from '../../actors/ports/cells.js';
import { messageOf } from '../../actors/protocol/errors.js';
import type { Use } from '../../actors/protocol/info.js';
import type { HostTraits } from '../host/sandbox-cgroups.js';
import type { CellCgroups } from './cgroups.js';
import type { CellReads } from './reads.js';
import { cellLost, judge, overLimitAtOnce } from './verdict.js';
import { FORGET_REQUEST, ReplyReader, type Ending, parseEnding, runRequest } from './wire.js';

export class WardedCell implements Cell {
  #isSpent = false;
  /** What an earlier program left behind may still be charged to the cell. */
  #hasServed = false;
  /** Resolves when PID 1 waits for its first order. Rejects with the warden's last words. */
  readonly ready: Promise<unknown>;
  #waiter: { resolve(reply: Buffer): void; reject(error: Error): void } | null = null;
  #death: Error | null = null;

  /** `ended` resolves, with the reason, once the warden has ended. */
  constructor(
    private readonly socket: Socket,
    private readonly ended: Promise<Error>,
    private readonly cgroups: CellCgroups,
    private readonly host: HostTraits,
    private readonly reads: CellReads,
  ) {
    const reader = new ReplyReader();
    socket.on('data', (piece: Buffer) => {
      const reply = reader.add(piece);
      if (reply) this.#waiter?.resolve(reply);
    });
    // The warden ends with its connection, and says why.
    socket.on('error', () => {});
    void ended.then((reason) => {
      this.#isSpent = true;
      this.#death = reason;
      this.#waiter?.reject(reason);
      socket.destroy();
    });
    this.ready = this.#exchange(null);
  }

  get spent(): boolean {
    return this.#isSpent || this.reads.haveFailed;
  }

  async run(run: Run): Promise<RunEnd> {
    const beganAtMs = performance.now();
    const attempt = async (): Promise<Ending> => {
      if (await this.cgroups.limit(run.limits, this.host))
        return parseEnding(await this.#exchange(runRequest(run)), run.returnFiles.length);
      if (this.#hasServed) throw new Error('it still held memory of an earlier call');
      return overLimitAtOnce(run);
    };
    const ending = await attempt().catch((error: unknown) => {
      this.#isSpent = true;
      throw cellLost(messageOf(error));
    });
    this.#hasServed ||= !run.keep;
    this.#isSpent ||= ending.spent || ending.verdict === 'broken';
    await this.reads.check();
    if (ending.verdict === 'timed-out') this.reads.reviewTimeOut(beganAtMs);
    return judge(run, ending);
  }

  async forget(): Promise<void> {
    this.#hasServed = true;
    await this.#exchange(FORGET_REQUEST).catch(() => (this.#isSpent = true));
  }

  measure(): Use | null {
    return this.cgroups.measure();
  }

  async close(): Promise<void> {
    this.#isSpent = true;
    this.socket.destroy();
    await this.ended;
    await this.cgroups.remove();
  }

  #exchange(request: Buffer | null): Promise<Buffer> {
    if (this.#death) return Promise.reject(this.#death);
    if (request) this.socket.write(request);
    return new Promise<Buffer>((resolve, reject) => (this.#waiter = { resolve, reject })).finally(
      () => (this.#waiter = null),
    );
  }
}
