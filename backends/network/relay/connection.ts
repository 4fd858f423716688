// One TCP connection of a sandbox, carried on by a socket of the node's.
import { once } from 'node:events';
import { type Socket, connect } from 'node:net';
import type { Address } from '../../../actors/protocol/network.js';
import { isErrno } from '../../host/tools.js';

/** For each address that has another behind it. */
const DIAL_MS = 10_000;
const KEEP_ALIVE_MS = 60_000;
/** The node's own want, which is not the sandbox's to bear. */
const SHORTAGES = ['EMFILE', 'ENFILE', 'ENOMEM', 'ENOBUFS'];

export interface Hop {
  readonly address: Address;
  readonly port: number;
}

function reset(socket: Socket): void {
  if (socket.destroyed) return;
  // libuv cannot reset a socket that it is shutting down, and would then not close it either.
  if (socket.connecting || (socket.writableEnded && !socket.writableFinished)) socket.destroy();
  else socket.resetAndDestroy();
}

export class Connection {
  /** Where it is being carried to. */
  hop: Hop | null = null;
  #outside: Socket | null = null;

  constructor(
    private readonly inside: Socket,
    private readonly onOver: () => void,
  ) {
    inside.allowHalfOpen = true;
    this.#watch(inside);
  }

  /** Tries each in turn that is still allowed. Throws only for a shortage on the node. */
  async carry(hops: readonly Hop[], isAllowed: (hop: Hop) => boolean): Promise<void> {
    for (const hop of hops) {
      if (this.inside.destroyed || !isAllowed(hop)) continue;
      this.hop = hop;
      const outside = connect({ host: hop.address.toString(), port: hop.port, allowHalfOpen: true });
      this.#outside = outside.on('error', () => {});
      const timer = hop === hops.at(-1) ? undefined : setTimeout(() => outside.destroy(), DIAL_MS);
      try {
        await Promise.race([once(outside, 'connect'), once(outside, 'close')]);
      } catch (error) {
        // No port is left to dial from. With IPv6, the same code also means that the node has no such address.
        const lacksPort = hop.address.kind() === 'ipv4' && isErrno(error, 'EADDRNOTAVAIL');
        if (lacksPort || isErrno(error, ...SHORTAGES)) throw error;
      } finally {
        clearTimeout(timer);
      }
      if (outside.destroyed) continue;
      this.#watch(outside);
      this.inside.pipe(outside).pipe(this.inside);
      return;
    }
    this.cut();
  }

  /** Both ends see a reset, never what looks like the end of the data. */
  cut(): void {
    reset(this.inside);
    if (this.#outside) reset(this.#outside);
  }

  #watch(socket: Socket): void {
    socket.setNoDelay().setKeepAlive(true, KEEP_ALIVE_MS);
    socket.on('error', () => this.cut());
    socket.on('close', () => {
      if (this.inside.destroyed && (this.#outside?.destroyed ?? true)) this.onOver();
    });
  }
}
