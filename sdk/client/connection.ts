// One TCP connection to a server inside a sandbox. Bytes go by offset, so a request that is sent again repeats none.
import { errorFrom } from '../../actors/protocol/errors.js';
import { PORT_LIMITS } from '../../actors/protocol/ports.js';
import { abandonable } from './abort.js';
import { bytesOf, onlySignal, refuseUnknown } from './arguments.js';
import type { Channel } from './channel.js';
import { Poll, WAIT_FIRST_MS } from './poll.js';
import type { Data, WaitOptions } from './types.js';

const RENEW_MS = PORT_LIMITS.leaseMs / 6;
/** The lease ends a connection whose close is not heard. */
const CLOSE_WAIT_MS = 5000;
const NOTHING = new Uint8Array(0);
const ignore = (): void => {};

const closedError = (message: string): Error =>
  errorFrom({ code: 'closed', blame: 'caller', retryable: false, message });

/** It outlives a restart of the node's daemon. Nothing that it carries is recorded, replayed or masked. */
export class Connection implements AsyncIterable<Uint8Array> {
  readonly #channel: Channel;
  readonly #id: string;
  readonly #closing = new AbortController();
  readonly #forget: () => void;
  #cancelRenewal = ignore;
  #closed: Promise<void> | null = null;
  #sentBytes = 0;
  #receivedBytes = 0;
  #writesUnderWay = 0;
  #sentAll = false;
  #receivedAll = false;
  /** Stays rejected once a write has failed, since what follows would leave a gap. */
  #lastWrite: Promise<void> = Promise.resolve();
  #lastRead: Promise<unknown> = Promise.resolve();

  /** @internal */
  constructor(
    channel: Channel,
    id: string,
    readonly port: number,
  ) {
    this.#channel = channel;
    this.#id = id;
    this.#forget = channel.link.beforeClose(() => void this.close());
    this.#renewLater();
  }

  /** The next bytes that the server sent, at most 256 KiB. Empty once it has sent its last. */
  async read(options?: WaitOptions): Promise<Uint8Array> {
    const signal = onlySignal(options, 'read');
    const reading = this.#lastRead.then(() => this.#receive(signal));
    this.#lastRead = reading.catch(ignore);
    return abandonable(reading, signal);
  }

  /** Resolves when the sandbox has taken the bytes, so a server that does not read holds it up. */
  async write(data: Data, options?: WaitOptions): Promise<void> {
    const signal = onlySignal(options, 'write');
    const bytes = bytesOf(data, 'data of write');
    if (this.#sentAll) throw closedError('Nothing can be written to a connection after end().');
    return abandonable(this.#inOrder(bytes, false), signal);
  }

  /** Tells the server, after the earlier writes, that nothing more will come. Reading goes on. */
  async end(options?: WaitOptions): Promise<void> {
    const signal = onlySignal(options, 'end');
    this.#sentAll = true;
    return abandonable(this.#inOrder(NOTHING, true), signal);
  }

  /** With `reset`, or while a write is under way, the server gets an error in place of an end. No harm twice. */
  async close(options?: { readonly reset?: boolean | null }): Promise<void> {
    const { reset, ...rest } = options ?? {};
    refuseUnknown(rest, 'close');
    return (this.#closed ??= this.#close(!!reset || this.#writesUnderWay > 0));
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Uint8Array, void> {
    for (let data = await this.read(); data.length > 0; data = await this.read()) yield data;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #receive(abandoned: AbortSignal | null): Promise<Uint8Array> {
    const { signal } = this.#closing;
    const { token, link } = this.#channel;
    for (const poll = new Poll(link); !this.#receivedAll; await poll.again()) {
      abandoned?.throwIfAborted();
      const request = { connection: this.#id, token, offset: this.#receivedBytes, waitMs: poll.waitMs };
      const reply = abandonable(this.#channel.ask('port-read', request, signal), signal);
      // Bytes that come for a read that was abandoned stay in the sandbox, for the next.
      const { data, ended } = await abandonable(reply, abandoned);
      abandoned?.throwIfAborted();
      this.#receivedBytes += data.length;
      this.#receivedAll = ended;
      if (ended || data.length > 0) return data;
    }
    return NOTHING;
  }

  #inOrder(bytes: Uint8Array, end: boolean): Promise<void> {
    this.#writesUnderWay++;
    return (this.#lastWrite = this.#lastWrite.then(async () => {
      await this.#send(bytes, end);
      this.#writesUnderWay--;
    }));
  }

  async #send(bytes: Uint8Array, end: boolean): Promise<void> {
    const { signal } = this.#closing;
    const start = this.#sentBytes;
    const common = { connection: this.#id, token: this.#channel.token, end, waitMs: WAIT_FIRST_MS };
    do {
      const data = bytes.subarray(this.#sentBytes - start).subarray(0, PORT_LIMITS.pieceBytes);
      const reply = this.#channel.ask('port-write', { ...common, offset: this.#sentBytes, data }, signal);
      this.#sentBytes = Math.max(this.#sentBytes, (await abandonable(reply, signal)).offset);
    } while (this.#sentBytes < start + bytes.length);
  }

  /** A failure here is met again by the next read or write, which has a caller to tell. */
  #renewLater(): void {
    const { signal } = this.#closing;
    const { token, link } = this.#channel;
    if (signal.aborted) return;
    this.#cancelRenewal = link.clock.after(RENEW_MS, () => {
      const request = { connection: this.#id, token, offset: 0, data: NOTHING, waitMs: 0 };
      this.#channel.ask('port-write', request, signal).then(() => this.#renewLater(), this.#forget);
    });
  }

  async #close(reset: boolean): Promise<void> {
    this.#closing.abort(closedError('The connection was closed.'));
    this.#cancelRenewal();
    this.#forget();
    await release(this.#channel, this.#id, reset);
  }
}

/** Asks the sandbox to close a connection, for a short while. Never throws. */
export async function release(channel: Channel, connection: string, reset: boolean): Promise<void> {
  const patience = new AbortController();
  const cancel = channel.link.clock.after(CLOSE_WAIT_MS, () => patience.abort());
  const reply = channel.ask('port-close', { connection, reset }, patience.signal);
  await abandonable(reply, patience.signal).catch(ignore);
  cancel();
}
