// The host's side of program/control.c and program/relay.c.
import { randomBytes } from 'node:crypto';
import type { Socket } from 'node:net';
import { setTimeout as delay } from 'node:timers/promises';
import { onLines } from '../../host/qemu/lines.js';
import type { Machine } from '../../host/qemu/machine.js';

/** The plan's sockets, and the devices that carry them. */
export const INIT_SOCKETS = ['control', 'channel', 'files'];
export const INIT_DEVICES = [
  ...['-device', 'virtio-serial-pci,max_ports=4'],
  ...INIT_SOCKETS.flatMap((name) => ['-device', `virtserialport,chardev=${name},name=rollbox.${name}`]),
];

const LINE_CHARS_MAX = 4096;
const GREETING_MS = 200;

/** The connection ended before the answer came. The request may have been carried out. */
export class Unanswered extends Error {}

export class InitClient {
  readonly #asked = new Map<string, (answer: { ok: boolean; text: string } | null) => void>();
  /** Answers to an earlier client may still arrive. */
  readonly #prefix = randomBytes(6).toString('hex');
  #lastNumber = 0;
  #control: Promise<Socket> | null = null;
  #channel: Socket | null = null;
  #closed = false;

  constructor(private readonly machine: Machine) {}

  /** Requests are served in order. Words hold no space. Waits while the machine is saved. */
  async ask(...words: (string | number)[]): Promise<string> {
    const socket = await (this.#control ??= this.#dialControl());
    const tag = `${this.#prefix}${++this.#lastNumber}`;
    return new Promise((resolve, reject) => {
      const unanswered = (): void => reject(new Unanswered(`the machine did not answer "${words[0]}"`));
      // Until its 'close', this socket would be given to the next try too.
      if (socket.destroyed) return void setTimeout(unanswered, 1);
      this.#asked.set(tag, (answer) => {
        this.#asked.delete(tag);
        if (!answer) unanswered();
        else if (answer.ok) resolve(answer.text);
        else reject(new Error(`"${words[0]}" failed in the machine: ${answer.text}`));
      });
      socket.write(`\n${[tag, ...words].join(' ')} ;\n`);
    });
  }

  /** A machine that is still booting may drop what it is sent. */
  async untilListening(): Promise<void> {
    const answered = new Set<Promise<boolean>>();
    do answered.add(this.ask('ping').then(() => true));
    while (!(await Promise.race([...answered, delay(GREETING_MS, false)])));
  }

  setTime(): Promise<string> {
    return this.ask('time', Date.now());
  }

  /** Machines that come from one saved state must not draw the same numbers. */
  reseed(): Promise<string> {
    return this.ask('seed', randomBytes(32).toString('hex'));
  }

  /** A new connection to the guest, which ends the one before. */
  async connect(): Promise<Socket> {
    this.#channel?.destroy();
    const socket = (this.#channel = await this.#dial('channel'));
    const nonce = randomBytes(16).toString('hex');
    try {
      const echoed = untilEcho(socket, nonce);
      await Promise.all([echoed, this.ask('connect', nonce).then(() => socket.write(nonce))]);
      return socket;
    } catch (error) {
      socket.destroy();
      throw error;
    }
  }

  get isClosed(): boolean {
    return this.#closed;
  }

  close(): void {
    this.#closed = true;
    this.#channel?.destroy();
    void this.#control?.then((socket) => socket.destroy()).catch(() => {});
  }

  async #dial(name: string): Promise<Socket> {
    const socket = await this.machine.dial(name);
    socket.on('error', () => {});
    if (!this.#closed) return socket;
    socket.destroy();
    throw new Unanswered('the connection to the machine was closed');
  }

  async #dialControl(): Promise<Socket> {
    const socket = await this.#dial('control').catch((error: unknown) => {
      this.#control = null;
      throw error;
    });
    onLines(socket, LINE_CHARS_MAX, (line) => {
      const [, tag, status, text = ''] = /^(\S+) (ok|failed) (.*) ;$/.exec(line) ?? [];
      if (tag === 'event' && text === 'hung-up') this.#channel?.destroy();
      this.#asked.get(tag ?? '')?.({ ok: status === 'ok', text });
    });
    socket.once('close', () => {
      this.#control = null;
      this.#asked.forEach((answer) => answer(null));
    });
    return socket;
  }
}

/** The guest says nothing until it is greeted, so the nonce is the last thing to arrive. */
function untilEcho(socket: Socket, nonce: string): Promise<void> {
  return new Promise((resolve, reject) => {
    let tail = '';
    const look = (data: Buffer): void => {
      tail = (tail + data.toString('latin1')).slice(-nonce.length);
      if (tail !== nonce) return;
      socket.off('data', look);
      resolve();
    };
    socket.on('data', look).once('close', () => reject(new Unanswered('the machine closed its channel')));
  });
}
