// Carries one call to a node and its outcome back, however large either is and whichever node goes away.
import { CALL_LIMITS, type CallOutcome, type CallProgram } from '../../actors/protocol/calls.js';
import { decode, encode, sha256 } from '../../actors/protocol/codec.js';
import { errorData, errorFrom, RollboxError } from '../../actors/protocol/errors.js';
import { LIMITS } from '../../actors/protocol/limits.js';
import type { Request } from '../../actors/protocol/operations.js';
import { ANY_NODE } from '../../actors/protocol/subjects.js';
import { gaveUp, type Link, type Route } from './link.js';
import { checkSize } from './payloads.js';
import { Poll } from './poll.js';

/** Each poll carries the request again, so it is longer than a step's first. */
const WAIT_FIRST_MS = 4000;

type Identity = Pick<Request<'call'>, 'key' | 'parent' | 'job'>;

export interface Delivered {
  readonly outcome: CallOutcome;
  readonly replayed: boolean;
}

export class CallTransport {
  readonly #requestId: string;
  readonly #encoded: Uint8Array;
  #route: Route = { target: ANY_NODE };

  constructor(
    private readonly link: Link,
    private readonly identity: Identity,
    program: CallProgram,
    private readonly signal: AbortSignal | null,
  ) {
    this.#requestId = link.random.id();
    // Also a copy, so that the caller may change its own bytes as soon as the call returns.
    this.#encoded = encode(program);
    checkSize(this.#encoded.length, CALL_LIMITS.requestBytes, 'call');
  }

  /** Waits out a node that is overloaded or gone, for `retryForMs` from the first such setback. */
  async deliver(): Promise<Delivered> {
    const { link } = this;
    for (let setbacks = 0, sinceMs = null; ; setbacks++) {
      let error = errorData('unavailable', 'The node that had this call has lost it.');
      try {
        const delivered = await this.#attempt();
        if (delivered) return delivered;
      } catch (thrown) {
        if (!(thrown instanceof RollboxError) || !thrown.retryable) throw thrown;
        error = thrown.toJSON();
        if (gaveUp(thrown)) throw thrown;
      }
      sinceMs ??= link.clock.monotonicMs();
      if (link.clock.monotonicMs() - sinceMs >= link.retryForMs) throw link.giveUp(error);
      await link.pause((Number(error.details?.retryAfterMs) || 0) + link.backoffMs(setbacks));
      this.#route = { target: ANY_NODE };
    }
  }

  /** Null if the node has forgotten the call. */
  async #attempt(): Promise<Delivered | null> {
    const { link, signal } = this;
    const [route, requestId] = [this.#route, this.#requestId];
    const isLarge = this.#encoded.length > LIMITS.chunkBytes;
    if (isLarge && !(await this.#upload())) return null;
    const program = isLarge ? null : (decode(this.#encoded) as CallProgram);
    const request = { ...this.identity, requestId, caller: link.caller, program };
    for (const poll = new Poll(link, WAIT_FIRST_MS); ; await poll.again()) {
      const directed = route.target !== ANY_NODE;
      const reply = await link.ask('call', { ...request, directed, waitMs: poll.waitMs }, { route, signal });
      if (reply.status === 'done') return reply;
      if (reply.status === 'failed') throw errorFrom(reply.error);
      if (reply.status === 'forgotten') return null;
      route.target = reply.node;
      if (reply.status !== 'large') continue;
      const outcome = await this.#download(reply.sizeBytes, reply.sha256);
      return outcome && { outcome, replayed: reply.replayed };
    }
  }

  async #upload(): Promise<boolean> {
    const { link, signal } = this;
    const [route, requestId, sizeBytes] = [this.#route, this.#requestId, this.#encoded.length];
    for (let index = 0; index * LIMITS.chunkBytes < sizeBytes; index++) {
      const data = this.#encoded.subarray(index * LIMITS.chunkBytes, (index + 1) * LIMITS.chunkBytes);
      const reply = await link.ask('call-put', { requestId, sizeBytes, index, data }, { route, signal });
      if (reply.forgotten) return false;
      route.target = reply.node;
    }
    return true;
  }

  async #download(sizeBytes: number, digest: string): Promise<CallOutcome | null> {
    const { link, signal } = this;
    const chunks: Uint8Array[] = [];
    for (let index = 0; index * LIMITS.chunkBytes < sizeBytes; index++) {
      const route = this.#route;
      const { data } = await link.ask('call-get', { requestId: this.#requestId, index }, { route, signal });
      if (!data) return null;
      chunks.push(data);
    }
    const encoded = Buffer.concat(chunks);
    // A copy of the request may have run again meanwhile, and its chunks would not fit the first one's.
    return sha256(encoded) === digest ? (decode(encoded) as CallOutcome) : null;
  }
}
