// Requests and replies over a connection that may break. The guest takes any request twice without harm, so after a
// reconnect the link simply sends again, in order, all that has no answer.
import type { Socket } from 'node:net';
import { setTimeout as delay } from 'node:timers/promises';
import { failure, messageOf, type RollboxError } from '../../actors/protocol/errors.js';
import type { GuestOptions } from './options.js';
import * as replies from './replies.js';
import * as requests from './requests.js';
import { Framer, Nonsense, type Reader, type Writer } from './wire.js';

const HELLO_ID = 1;
const HELLO_WAIT_MS = 60_000;
const RETRY_MS_MAX = 1000;

interface Call {
  readonly frame: Buffer;
  /** May throw `Nonsense`. */
  answer(reader: Reader): void;
  reject(error: RollboxError): void;
}

/** Whether a failure to connect shows that nothing listens any more. */
export function meansGone(error: unknown): boolean {
  const code = (error as NodeJS.ErrnoException | null)?.code;
  return code === 'ECONNREFUSED' || code === 'ENOENT';
}

export function lostError(reason: string): RollboxError {
  return failure('lost', `The sandbox is lost: ${reason}. Do not score this rollout; restart it.`);
}

export class Link {
  /** The guest's. It hangs up on a request that it is too old for. */
  revision = 0;
  private readonly calls = new Map<number, Call>();
  private lastId = HELLO_ID;
  private session = 0;
  /** Null while there is no connection that the guest has welcomed. */
  private socket: Socket | null = null;
  /** Why calls fail from now on; or 'detached', if they are to hang. */
  private over: RollboxError | 'detached' | null = null;
  /** Connections in a row that brought no answer. */
  private barren = 0;

  constructor(private readonly options: GuestOptions) {}

  /** Connects and shakes hands. Rejects with `Nonsense`, or with whatever broke the connection. */
  async dial(mode: requests.Hello['mode']): Promise<replies.Greeting> {
    const { placement, openSteps, connect, inheritance } = this.options;
    const { lastStep = 0, processes = [] } = inheritance ?? {};
    const steps =
      mode === 'adopt'
        ? [...processes.map(requests.ifBegun), ...(openSteps ?? []).map((number) => lastStep + number)]
        : [];
    const keptSteps = [requests.ASKS_REVISION, ...steps];
    const socket = await connect();
    const greeting = this.listen(socket);
    socket.write(requests.hello({ ...placement, mode, session: this.session, keptSteps }).frame(HELLO_ID));
    const timer = setTimeout(() => socket.destroy(new Error('the guest does not answer')), HELLO_WAIT_MS);
    return greeting.finally(() => clearTimeout(timer));
  }

  private listen(socket: Socket): Promise<replies.Greeting> {
    const framer = new Framer();
    return new Promise((resolve, reject) => {
      socket.on('error', reject);
      socket.on('close', () => {
        if (this.socket === socket) void this.reconnect();
        else reject(new Error('the guest closed the connection'));
      });
      socket.on('data', (chunk: Buffer) => {
        try {
          for (const reader of framer.add(chunk)) {
            if (socket.destroyed) return;
            if (this.socket === socket) this.receive(reader);
            else resolve(this.greeted(socket, reader));
          }
        } catch (error) {
          if (this.socket === socket) this.distrust(error);
          socket.destroy();
          reject(error);
        }
      });
    });
  }

  private greeted(socket: Socket, reader: Reader): replies.Greeting {
    if (reader.u32() !== HELLO_ID) throw new Nonsense('it did not answer the hello');
    const greeting = replies.greeting(reader);
    if (greeting.verdict !== 'welcome' || this.over) {
      socket.destroy();
      return greeting;
    }
    this.session = greeting.session;
    this.revision = greeting.revision;
    this.socket = socket;
    for (const call of this.calls.values()) socket.write(call.frame);
    return greeting;
  }

  private receive(reader: Reader): void {
    const id = reader.u32();
    const call = this.calls.get(id);
    if (!call) throw new Nonsense('it answered a request that was never made');
    call.answer(reader);
    this.calls.delete(id);
    this.barren = 0;
  }

  private async reconnect(): Promise<void> {
    this.socket = null;
    while (!this.over) {
      if (this.barren++ > 0) await delay(Math.min(2 ** this.barren, RETRY_MS_MAX));
      if (this.over) return;
      try {
        const { verdict } = await this.dial('resume');
        if (verdict === 'welcome') return;
        if (verdict !== 'replaced') return this.lose('another guest has taken its place');
        this.end(failure('unavailable', 'Another connection has taken over this sandbox. Use that one.'));
      } catch (error) {
        if (error instanceof Nonsense) this.distrust(error);
        else if (meansGone(error)) this.lose('its guest has died');
      }
    }
  }

  call<T>(request: Writer, parse: (reader: Reader) => T): Promise<T> {
    return new Promise((resolve, reject) => {
      if (this.over === 'detached') return;
      if (this.over) return reject(this.over);
      do this.lastId = this.lastId === 0xffffffff ? HELLO_ID + 1 : this.lastId + 1;
      while (this.calls.has(this.lastId));
      const frame = request.frame(this.lastId);
      this.calls.set(this.lastId, { frame, answer: (reader) => resolve(parse(reader)), reject });
      this.socket?.write(frame);
    });
  }

  /** Gives up on a guest that talks nonsense. Returns the error to throw. */
  distrust(error: unknown): RollboxError {
    const reason = `its guest broke the protocol (${messageOf(error)})`;
    this.lose(reason);
    return lostError(reason);
  }

  private lose(reason: string): void {
    if (this.over) return;
    this.end(lostError(reason));
    this.options.placement.onGone(reason);
  }

  end(how: RollboxError | 'detached'): void {
    if (this.over) return;
    this.over = how;
    const { socket } = this;
    this.socket = null;
    socket?.destroy();
    if (how !== 'detached') for (const call of this.calls.values()) call.reject(how);
    this.calls.clear();
  }
}
