// TCP connections to a sandbox's own loopback. The guest holds them, so they outlive a daemon, and any call may be
// made twice. A connection is named by its caller, at random.

export type PortCall = { readonly connection: string } & (
  | { readonly kind: 'open'; readonly port: number; readonly waitMs: number }
  /** Passes on the part of `data` that is new, as far as there is room. If some is left, waits for more room. */
  | {
      readonly kind: 'write';
      readonly offset: number;
      readonly data: Uint8Array;
      /** Half-closes once all of `data` is taken. */
      readonly end: boolean;
      readonly waitMs: number;
    }
  /** Lets go of all before `offset`, and waits for what follows. */
  | { readonly kind: 'read'; readonly offset: number; readonly waitMs: number }
  | { readonly kind: 'close'; readonly reset: boolean }
);

export interface PortAnswer {
  /**
   * 'ended': the server has sent its last byte, or the call was a close. 'unknown': the connection was closed, or
   * nobody asked about it for too long. 'full': there is no room for another.
   */
  readonly status: 'connecting' | 'open' | 'ended' | 'refused' | 'reset' | 'unknown' | 'full';
  /** Why it was refused or reset, as in "ECONNREFUSED". */
  readonly errno: string | null;
  /** After a write: how much the connection has taken in all. */
  readonly sentBytes: number;
  /** After a read. */
  readonly data: Uint8Array;
}

/** Whether the answer is one that the death of a server would give. */
export function showsServerGone({ kind }: PortCall, { status }: PortAnswer): boolean {
  return kind !== 'close' && ['refused', 'reset', 'ended'].includes(status);
}

/** The wait is over, and nothing has happened. */
export function noNews({ kind }: PortCall): PortAnswer {
  return {
    status: kind === 'open' ? 'connecting' : 'open',
    errno: null,
    sentBytes: 0,
    data: new Uint8Array(),
  };
}
