// A client on a transport whose every reply the test writes, and a clock that moves only when the test says.
import { setImmediate as drain } from 'node:timers/promises';
import { NoReply } from '../../actors/ports/bus.js';
import { decode, encode } from '../../actors/protocol/codec.js';
import { errorData, type ErrorCode } from '../../actors/protocol/errors.js';
import { REQUESTS } from '../../actors/protocol/operations.js';
import { createClient, type Client, type ClientSetup } from '../client/client.js';
import type { Sandbox } from '../client/sandbox.js';

export const INFO = { name: 'box', id: 'id1', attempt: 1, status: 'running', node: 'n1' };

export class Sent {
  readonly target: string;
  readonly operation: string;
  readonly body;

  constructor(
    subject: string,
    data: Uint8Array,
    readonly timeoutMs: number,
    readonly atMs: number,
    readonly settle: (answer: Uint8Array | NoReply) => void,
  ) {
    [this.target, this.operation] = subject.split('.').slice(3);
    this.body = decode(data);
    // Whatever the client sends, a node must take.
    REQUESTS[this.operation].parse(this.body);
  }

  reply(value: unknown): void {
    this.settle(encode({ value }));
  }

  refuse(code: ErrorCode, details?: Record<string, unknown>): void {
    this.settle(encode({ error: errorData(code, `It is ${code}.`, { details }) }));
  }

  lose(reason: NoReply['reason'] = 'timeout'): void {
    this.settle(new NoReply(reason));
  }
}

export const running = (number: number, replayed = false) => ({ status: 'running', number, replayed });
export const done = (number: number, result: unknown = { kind: 'none' }) => ({
  status: 'done',
  number,
  replayed: false,
  result,
});
export const gave = (number: number, data: unknown) => done(number, { kind: 'data', data });

export function exited(number: number, stdout: string | object = '') {
  return done(number, {
    kind: 'command',
    outcome: 'exited',
    exitCode: 0,
    signal: null,
    stdout: typeof stdout === 'string' ? Buffer.from(stdout) : stdout,
    stderr: Buffer.alloc(0),
  });
}

/** What a promise ends with, error or value. */
export const ending = (promise: Promise<unknown>) => promise.catch((error) => error);

export class Script {
  readonly client: Client;
  readonly sent: Sent[] = [];
  readonly timers = new Set<{ atMs: number; callback: () => void }>();
  nowMs = 0;
  /** While set, it answers each request as it is sent. */
  server: ((sent: Sent) => void) | null = null;
  private readonly unread: Sent[] = [];

  constructor(setup: Partial<ClientSetup> = {}) {
    let ids = 0;
    this.client = createClient({
      transport: { request: (...request) => this.receive(...request) },
      clock: {
        nowMs: () => this.nowMs,
        monotonicMs: () => this.nowMs,
        after: (delayMs, callback) => {
          const timer = { atMs: this.nowMs + delayMs, callback };
          this.timers.add(timer);
          return () => this.timers.delete(timer);
        },
      },
      random: { id: () => `random${++ids}`, fraction: () => 0.5 },
      retryForMs: 10_000,
      ...setup,
    });
  }

  /** A script whose client has opened "box" on the node n1. */
  static async open(setup?: Partial<ClientSetup>): Promise<[Script, Sandbox]> {
    const script = new Script(setup);
    const opening = script.client.sandbox({ name: 'box' });
    (await script.next()).reply({ status: 'open', sandbox: INFO, resumed: false });
    const box = await opening;
    script.sent.length = 0;
    return [script, box];
  }

  /** The next request. Time passes if the client is waiting for it to. */
  async next(): Promise<Sent> {
    for (await drain(); this.unread.length === 0; await drain()) {
      if (!this.tick()) throw new Error('The client sends nothing more.');
    }
    return this.unread.shift();
  }

  /** Whether the client has nothing to send, now or later, unless it gets a reply. */
  async isQuiet(): Promise<boolean> {
    await drain();
    return this.unread.length === 0 && this.timers.size === 0;
  }

  /** Lets `server` answer, and time pass, until the call ends. Gives its value or its error. */
  async serve(server: (sent: Sent) => void, call: Promise<unknown>) {
    let ended = false;
    const result = ending(call).finally(() => (ended = true));
    this.server = server;
    for (const sent of this.unread.splice(0)) server(sent);
    for (await drain(); !ended; await drain()) this.tick();
    this.server = null;
    return result;
  }

  private tick(): boolean {
    const [timer] = [...this.timers].sort((a, b) => a.atMs - b.atMs);
    if (!timer) return false;
    this.timers.delete(timer);
    this.nowMs = Math.max(this.nowMs, timer.atMs);
    timer.callback();
    return true;
  }

  private receive(subject: string, data: Uint8Array, timeoutMs: number): Promise<Uint8Array> {
    let settle;
    const reply = new Promise<Uint8Array>((resolve, reject) => {
      settle = (answer) => (answer instanceof NoReply ? reject(answer) : resolve(answer));
    });
    const sent = new Sent(subject, data, timeoutMs, this.nowMs, settle);
    this.sent.push(sent);
    if (this.server) this.server(sent);
    else this.unread.push(sent);
    return reply;
  }
}
