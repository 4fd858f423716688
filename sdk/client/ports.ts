import { z } from 'zod';
import { check } from '../../actors/protocol/check.js';
import { hasCode } from '../../actors/protocol/errors.js';
import { LIMITS } from '../../actors/protocol/limits.js';
import { portNumber } from '../../actors/protocol/ports.js';
import { abandonable } from './abort.js';
import { checkFunction, takeSignal } from './arguments.js';
import type { Channel } from './channel.js';
import { Connection, release } from './connection.js';
import { Forward } from './forward.js';
import { Poll } from './poll.js';
import type { WaitOptions } from './types.js';

export interface PortOptions extends WaitOptions {
  /** How long to keep trying while nothing listens, as a server starts. Default: one try. */
  readonly waitMs?: number | null;
}

export interface ForwardOptions extends WaitOptions {
  /** If given, waits this long for a server to listen, and throws `port-closed` if none does. */
  readonly waitMs?: number | null;
  /** The port of this machine's 127.0.0.1 to listen on. Default: a free one. */
  readonly localPort?: number | null;
  /** Hears why a local connection was broken. Its own client sees only a reset. */
  readonly onError?: ((error: Error) => void) | null;
}

const portOptions = z.strictObject({ waitMs: z.number().min(0).max(LIMITS.durationMs).nullish() });
const forwardOptions = portOptions.extend({ localPort: z.int().min(0).max(65_535).nullish() });
const RETRY_MS_MAX = 200;

/** Servers that listen on the sandbox's 127.0.0.1 or ::1, or on all its addresses. No call here is a step. */
export class Ports {
  readonly #channel: Channel;

  /** @internal */
  constructor(channel: Channel) {
    this.#channel = channel;
  }

  /** Opens a TCP connection, and wakes the sandbox if it is paused. Throws `port-closed` if nothing listens. */
  async connect(port: number, options?: PortOptions): Promise<Connection> {
    const [signal, rest] = takeSignal(options, 'connect');
    check(portNumber, port, 'port');
    const { link } = this.#channel;
    const untilMs = link.clock.monotonicMs() + (check(portOptions, rest, 'options of connect').waitMs ?? 0);
    for (let tries = 0; ; tries++) {
      try {
        return await this.#open(port, signal);
      } catch (error) {
        const leftMs = untilMs - link.clock.monotonicMs();
        // After a shortage, that is what a closed port is called.
        if (!hasCode(error, 'port-closed', 'host-memory') || leftMs <= 0) throw error;
        await abandonable(link.pause(Math.min(leftMs, RETRY_MS_MAX, link.backoffMs(tries))), signal);
      }
    }
  }

  /** Listens on this machine's loopback, and carries each connection to `port`, until it or the client is closed. */
  async forward(port: number, options?: ForwardOptions): Promise<Forward> {
    const [signal, { onError, ...rest }] = takeSignal(options, 'forward');
    check(portNumber, port, 'port');
    const { localPort, waitMs } = check(forwardOptions, rest, 'options of forward');
    if (onError != null) checkFunction(onError, 'onError of forward');
    if (waitMs != null) await (await this.connect(port, { waitMs, signal })).close();
    return Forward.listen(this.#channel.link, this, port, localPort ?? 0, onError ?? null);
  }

  async #open(port: number, signal: AbortSignal | null): Promise<Connection> {
    const channel = this.#channel;
    const { link, token } = channel;
    const connection = link.random.id();
    try {
      for (const poll = new Poll(link); ; await poll.again()) {
        const request = { connection, token, caller: link.caller, port, waitMs: poll.waitMs };
        const { open } = await abandonable(channel.ask('port-open', request, signal), signal);
        if (open) return new Connection(channel, connection, port);
      }
    } catch (error) {
      if (signal?.aborted) void release(channel, connection, true);
      throw error;
    }
  }
}
