// QEMU's control protocol. The other end may have been taken over by its guest, so nothing from it is trusted.
import type { Socket } from 'node:net';
import { z } from 'zod';
import { onLines } from './lines.js';

const LINE_CHARS_MAX = 1 << 20;
const ANSWER_WAIT_MS = 300_000;

const message = z.object({
  id: z.int().optional(),
  return: z.unknown().optional(),
  error: z.object({ desc: z.string() }).optional(),
  event: z.string().optional(),
  data: z.record(z.string(), z.unknown()).default({}),
});

export type QmpListener = (event: string, data: Readonly<Record<string, unknown>>) => void;

export class Qmp {
  /** Resolves when the connection has ended, for whatever reason. */
  readonly closed: Promise<void>;
  readonly #calls = new Map<number, (answer: z.infer<typeof message> | null) => void>();
  readonly #listeners = new Set<QmpListener>();
  #lastId = 0;

  static async over(socket: Socket): Promise<Qmp> {
    const qmp = new Qmp(socket);
    await qmp.call('qmp_capabilities');
    return qmp;
  }

  private constructor(private readonly socket: Socket) {
    onLines(socket, LINE_CHARS_MAX, (line) => this.#receive(message.parse(JSON.parse(line))));
    this.closed = new Promise((resolve) => socket.once('close', () => resolve()));
    socket.once('close', () => this.#calls.forEach((answer) => answer(null)));
  }

  get isOpen(): boolean {
    return !this.socket.destroyed;
  }

  call(command: string, args: object = {}): Promise<unknown> {
    return new Promise((resolve, reject) => {
      const gone = (): void => reject(new Error(`QEMU did not answer ${command}`));
      if (!this.isOpen) return gone();
      const id = ++this.#lastId;
      const timer = setTimeout(() => this.close(), ANSWER_WAIT_MS).unref();
      this.#calls.set(id, (answer) => {
        clearTimeout(timer);
        this.#calls.delete(id);
        if (!answer) gone();
        else if (answer.error) reject(new Error(`QEMU refused ${command}: ${answer.error.desc}`));
        else resolve(answer.return);
      });
      this.socket.write(`${JSON.stringify({ execute: command, arguments: args, id })}\n`);
    });
  }

  /** As in "running", "paused", "io-error" and "shutdown". */
  async status(): Promise<string> {
    return z.object({ status: z.string() }).parse(await this.call('query-status')).status;
  }

  /** Gives a function that ends the listening. */
  listen(listener: QmpListener): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  close(): void {
    this.socket.destroy();
  }

  #receive(received: z.infer<typeof message>): void {
    if (received.id !== undefined) this.#calls.get(received.id)?.(received);
    for (const listener of received.event ? this.#listeners : []) listener(received.event!, received.data);
  }
}
