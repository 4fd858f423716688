import { once } from 'node:events';
import { createServer, type AddressInfo, type Server, type Socket } from 'node:net';
import { failure, messageOf, RollboxError } from '../../actors/protocol/errors.js';
import type { Link } from './link.js';
import type { Ports } from './ports.js';
import { reset, splice } from './splice.js';

const LOOPBACK = '127.0.0.1';
/** Those past the sandbox's own limit wait their turn. */
const SOCKETS_MAX = 4096;

/** A port of this machine's loopback that leads into a sandbox. Any process of this machine can use it. */
export class Forward {
  readonly localPort: number;
  /** As in `http://127.0.0.1:41234`, with no slash at the end. The bytes need not be HTTP. */
  readonly url: string;
  readonly #server: Server;
  readonly #carried = new Map<Socket, Promise<void>>();
  readonly #forget: () => void;

  private constructor(
    link: Link,
    server: Server,
    /** In the sandbox. */
    readonly port: number,
  ) {
    this.#server = server;
    this.localPort = (server.address() as AddressInfo).port;
    this.url = `http://${LOOPBACK}:${this.localPort}`;
    this.#forget = link.beforeClose(() => void this.close());
  }

  /** @internal */
  static async listen(
    link: Link,
    ports: Ports,
    port: number,
    localPort: number,
    onError: ((error: Error) => void) | null,
  ): Promise<Forward> {
    const server = createServer({ allowHalfOpen: true, noDelay: true });
    server.maxConnections = SOCKETS_MAX;
    try {
      await once(server.listen({ host: LOOPBACK, port: localPort, backlog: SOCKETS_MAX }), 'listening');
    } catch (error) {
      const message = `Cannot listen on ${LOOPBACK}:${localPort} (${messageOf(error)}). Choose another local port.`;
      throw failure('invalid', message);
    }
    const forward = new Forward(link, server, port);
    server.on('error', (error) => onError?.(error));
    server.on('connection', (socket) => {
      const carried = carry(socket, ports, port).catch((error: unknown) => {
        // A local client that hangs up knows that it did.
        if (error instanceof RollboxError && error.code !== 'closed') onError?.(error);
      });
      forward.#carried.set(socket, carried);
      void carried.finally(() => forward.#carried.delete(socket));
    });
    return forward;
  }

  /** Stops listening, and resets the connections that are open. No harm twice. */
  async close(): Promise<void> {
    this.#forget();
    this.#server.close();
    for (const socket of this.#carried.keys()) reset(socket);
    await Promise.allSettled(this.#carried.values());
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}

async function carry(socket: Socket, ports: Ports, port: number): Promise<void> {
  const gone = new AbortController();
  socket.on('error', () => gone.abort()).on('close', () => gone.abort());
  try {
    await splice(socket, await ports.connect(port, { signal: gone.signal }));
  } catch (error) {
    reset(socket);
    throw error;
  }
}
