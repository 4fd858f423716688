export interface BusMessage {
  readonly subject: string;
  readonly replyTo: string | null;
  readonly data: Uint8Array;
}

/** Why a request got no reply. With any of these but 'denied', it may still have arrived, or arrive later. */
export class NoReply extends Error {
  constructor(
    readonly reason: 'no-responders' | 'timeout' | 'disconnected' | 'denied',
    message: string = reason,
  ) {
    super(message);
  }
}

export interface Transport {
  /** Rejects with NoReply. */
  request(subject: string, data: Uint8Array, timeoutMs: number): Promise<Uint8Array>;
}

/** Messages may be lost, doubled and reordered. A node hears what it publishes itself. */
export interface Bus extends Transport {
  /** Never throws. */
  publish(subject: string, data: Uint8Array): void;
  /**
   * `*` in the pattern stands for one word. Each message goes to one member of a `queue`.
   * Returns a function that unsubscribes.
   */
  subscribe(pattern: string, handler: (message: BusMessage) => void, queue?: string): () => void;
}
