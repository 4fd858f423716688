// One request, sent again and again until a node answers it. All of a client's handles share one Link.
import { NoReply, type Transport } from '../../actors/ports/bus.js';
import type { Clock, Random } from '../../actors/ports/world.js';
import { decode, encode } from '../../actors/protocol/codec.js';
import { errorData, errorFrom, failure, RollboxError, type ErrorData } from '../../actors/protocol/errors.js';
import { LIMITS } from '../../actors/protocol/limits.js';
import type { Operation, Replies, Reply, Request } from '../../actors/protocol/operations.js';
import { ANY_NODE, ID_PATTERN, requestSubject } from '../../actors/protocol/subjects.js';

const BACKOFF_FIRST_MS = 20;
const BACKOFF_MAX_MS = 1000;
/** Added to a long poll's own wait. */
const REPLY_SLACK_MS = 3000;
/** For other requests. It grows with each time-out, so that slow work still gets its answer. */
const TIMEOUT_FIRST_MS = 6000;
const TIMEOUT_MAX_MS = 30_000;
/** A node that keeps saying `unavailable` may have been fenced without knowing it. The others can tell. */
const REFUSALS_BEFORE_ASKING_AROUND = 3;
const TOLD_MAX = 1000;

/** Where requests go. The Link updates it as it learns. */
export interface Route {
  target: string;
  /** The last owner that a node named. */
  node?: string;
}

/** The copies of one step's request. */
export interface Copies {
  /** One of them may have been accepted unheard. */
  inDoubt: boolean;
  /** Set while one is in flight: stops waiting for it, and sends the request again as it is now. */
  resend: (() => void) | null;
}

export interface AskOptions {
  /** Default: any node. */
  readonly route?: Route;
  /** No other node will do. */
  readonly pinned?: boolean;
  /** Waits out `overloaded`, `store-full` and their like, too. */
  readonly patient?: boolean;
  /** Ends the retries. It does not cut short the try that is under way: `abandonable` does. */
  readonly signal?: AbortSignal | null;
  readonly copies?: Copies;
}

export interface LinkPorts {
  readonly transport: Transport;
  readonly clock: Clock;
  readonly random: Random;
  /** Hears what a node is setting up while a sandbox waits for it. */
  readonly onProgress?: ((message: string) => void) | null;
}

/** Whether `error` says that the retries ran out, rather than anything about the request itself. */
export function gaveUp(error: unknown): error is RollboxError {
  return error instanceof RollboxError && 'retriedForMs' in error.details;
}

function closedError(): RollboxError {
  const message = 'The client was closed. Its sandboxes run on: connect again and open them by name.';
  return errorFrom({ code: 'closed', blame: 'caller', retryable: false, message });
}

export function parseReply<Value>(data: Uint8Array): Reply<Value> {
  try {
    const { value, error } = decode(data) as { value?: Value; error?: ErrorData };
    if (typeof error?.code === 'string') return { error };
    if (typeof value === 'object' && value !== null) return { value };
  } catch {
    // Reported below, like any other reply that is neither a value nor an error.
  }
  return {
    error: errorData('unavailable', 'A reply could not be read. Is something else on these subjects?'),
  };
}

export class Link {
  readonly clock: Clock;
  readonly random: Random;
  readonly #transport: Transport;
  /** Rejects each request and pause that is under way. */
  readonly #pending = new Set<(error: Error) => void>();
  readonly #onProgress: LinkPorts['onProgress'];
  readonly #releases = new Set<() => void>();
  readonly #told = new Set<string>();
  #closed = false;

  constructor(
    ports: LinkPorts,
    readonly project: string,
    readonly caller: string | null,
    readonly retryForMs: number,
  ) {
    this.clock = ports.clock;
    this.random = ports.random;
    this.#transport = ports.transport;
    this.#onProgress = ports.onProgress;
  }

  /** Passes each message on once, however many sandboxes wait. */
  noteProgress(message: string): void {
    if (this.#told.has(message)) return;
    if (this.#told.size >= TOLD_MAX) this.#told.clear();
    this.#told.add(message);
    this.#onProgress?.(message);
  }

  get closed(): boolean {
    return this.#closed;
  }

  /** `release` may still send a request, but gets no reply. Returns a function that takes it back. */
  beforeClose(release: () => void): () => void {
    this.#releases.add(release);
    return () => void this.#releases.delete(release);
  }

  close(): void {
    for (const release of this.#releases) release();
    this.#closed = true;
    for (const reject of this.#pending) reject(closedError());
    this.#pending.clear();
  }

  async ask<O extends Operation>(
    operation: O,
    request: Request<O>,
    options: AskOptions = {},
  ): Promise<Replies[O]> {
    const { route = { target: ANY_NODE }, pinned, patient, signal, copies } = options;
    const startMs = this.clock.monotonicMs();
    let timeoutMs = TIMEOUT_FIRST_MS;
    let setbacks = 0;
    let redirected = false;

    for (;;) {
      signal?.throwIfAborted();
      const { target } = route;
      const { waitMs } = request as { waitMs?: number | null };
      const limitMs = waitMs == null ? timeoutMs : waitMs + REPLY_SLACK_MS;
      const answer = await this.#exchange(target, operation, request, limitMs, copies);
      if (answer === 'resend') continue;

      let error: ErrorData;
      if (answer instanceof NoReply) {
        if (answer.reason === 'denied') throw this.#denied(operation, answer);
        if (answer.reason === 'timeout') timeoutMs = Math.min(2 * timeoutMs, TIMEOUT_MAX_MS);
        if (!pinned && route.target === target) route.target = ANY_NODE;
        error = errorData('unavailable', `No node answered "${operation}" (${answer.message}).`);
      } else {
        const reply = parseReply<Replies[O]>(answer);
        if ('value' in reply) return reply.value;
        error = reply.error;
      }

      if (error.code === 'moved') {
        const node = error.details?.node;
        if (typeof node === 'string' && ID_PATTERN.test(node)) route.node = route.target = node;
        else route.target = ANY_NODE;
        if (!redirected) {
          redirected = true;
          continue;
        }
        error = errorData('unavailable', `The node that should answer "${operation}" does not.`);
      } else if (error.code === 'unavailable') {
        if (copies) copies.inDoubt = true;
        if (!pinned && (setbacks + 1) % REFUSALS_BEFORE_ASKING_AROUND === 0) route.target = ANY_NODE;
      } else if (!patient || !error.retryable || error.code === 'blob-missing') {
        throw errorFrom(error);
      }

      const leftMs = startMs + this.retryForMs - this.clock.monotonicMs();
      if (leftMs <= 0) throw this.giveUp(error);
      const askedMs = Number(error.details?.retryAfterMs) || 0;
      await this.pause(Math.min(leftMs, Math.max(0, askedMs) + this.backoffMs(setbacks++)));
    }
  }

  giveUp(last: ErrorData): RollboxError {
    return errorFrom({
      ...last,
      message: `${last.message} Gave up after ${this.retryForMs / 1000} s. Check "rollbox status", then make the same call again.`,
      details: { ...last.details, retriedForMs: this.retryForMs },
    });
  }

  backoffMs(setbacks: number): number {
    const ceilingMs = Math.min(BACKOFF_FIRST_MS * 2 ** setbacks, BACKOFF_MAX_MS);
    return (ceilingMs * (1 + this.random.fraction())) / 2;
  }

  /** A sleep that `close` ends. */
  pause(delayMs: number): Promise<void> {
    if (this.#closed) return Promise.reject(closedError());
    return new Promise((resolve, reject) => {
      const interrupt = (error: Error): void => {
        cancel();
        reject(error);
      };
      this.#pending.add(interrupt);
      const cancel = this.clock.after(delayMs, () => {
        this.#pending.delete(interrupt);
        resolve();
      });
    });
  }

  #exchange(
    target: string,
    operation: Operation,
    request: unknown,
    timeoutMs: number,
    copies: Copies | undefined,
  ): Promise<Uint8Array | NoReply | 'resend'> {
    if (this.#closed) throw closedError();
    const data = encode(request);
    if (data.length > LIMITS.requestBytes) {
      throw failure(
        'invalid',
        `The request takes ${data.length} bytes, and the limit is ${LIMITS.requestBytes}. Put large data in a file.`,
      );
    }
    return new Promise((resolve, reject) => {
      const settle = (answer: Uint8Array | NoReply | 'resend'): void => {
        if (!this.#pending.delete(reject)) return;
        if (copies) copies.resend = null;
        if (copies && answer === 'resend') copies.inDoubt = true;
        resolve(answer);
      };
      this.#pending.add(reject);
      if (copies) copies.resend = () => settle('resend');
      this.#transport
        .request(requestSubject(this.project, target, operation), data, timeoutMs)
        .then(settle, (error: unknown) =>
          settle(error instanceof NoReply ? error : new NoReply('disconnected', String(error))),
        );
    });
  }

  #denied(operation: Operation, cause: NoReply): RollboxError {
    return failure(
      'denied',
      `This credential may not send "${operation}" in project "${this.project}" (${cause.message}). Check "project", or ask the operator.`,
    );
  }
}
