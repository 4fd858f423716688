// The calls that a node holds in memory, between the requests that carry them. If it forgets one, the caller begins
// again: a call has no effect but its record.
import type { Line } from '../cluster/fair-queue.js';
import { Commons } from '../projects/commons.js';
import type { CallOutcome, CallReplies } from '../protocol/calls.js';
import { encode, sha256 } from '../protocol/codec.js';
import { errorData, failure, messageOf, RollboxError } from '../protocol/errors.js';
import { LIMITS } from '../protocol/limits.js';
import type { Context } from '../runtime/context.js';
import { within } from '../runtime/patience.js';
import type { Answer } from './answer.js';

/** What nobody has asked about for this long is dropped. */
const ABANDONED_MS = 30_000;
/** For the programs and results that the node holds. */
const HELD_BYTES_MAX = 512 * 1024 * 1024;
/** Above what a run's fields take, beside its bytes and paths. */
const RUN_BYTES = 512;

interface Held {
  readonly id: string;
  readonly line: Line;
  sizeBytes: number;
  askers: number;
  askedAtMs: number;
  /** The chunks of a large program so far. */
  chunks: Uint8Array[];
  reply: Promise<CallReplies['call']> | null;
  /** A large outcome, encoded. */
  encoded: Uint8Array | null;
}

function roughSizeOf({ compile, runs }: CallOutcome): number {
  let sizeBytes = 0;
  for (const end of compile ? [compile, ...runs] : runs)
    sizeBytes += RUN_BYTES + end.stdout.length + end.stderr.length;
  for (const [path, content] of runs.flatMap(({ files }) => Object.entries(files))) {
    sizeBytes += 16 + Buffer.byteLength(path) + (content?.length ?? 0);
  }
  return sizeBytes;
}

export class Desk {
  private readonly held = new Map<string, Held>();
  private readonly heldBytes = new Commons(HELD_BYTES_MAX, () =>
    failure(
      'overloaded',
      `Node ${this.context.node} holds too much data of other calls. Nothing ran. Try again later.`,
    ),
  );

  constructor(
    private readonly context: Context,
    private readonly count: (outcome: string) => void,
  ) {}

  has(id: string): boolean {
    return this.held.has(id);
  }

  hasBegun(id: string): boolean {
    return this.held.get(id)?.reply != null;
  }

  /** False if the chunks before it are not here. */
  put(id: string, line: Line, sizeBytes: number, index: number, data: Uint8Array): boolean {
    const held = this.touch(id) ?? (index === 0 ? this.hold(id, line, sizeBytes) : null);
    if (!held || held.reply) return held !== null;
    if (index > held.chunks.length) return false;
    const dueBytes = Math.min(LIMITS.chunkBytes, held.sizeBytes - index * LIMITS.chunkBytes);
    if (data.length !== dueBytes) {
      throw failure(
        'invalid',
        `Chunk ${index} of this call has ${data.length} bytes, not ${Math.max(0, dueBytes)}.`,
      );
    }
    held.chunks[index] = data;
    return true;
  }

  /** What was put, if it is whole. */
  uploaded(id: string): Uint8Array | null {
    const held = this.held.get(id);
    return held && held.chunks.length * LIMITS.chunkBytes >= held.sizeBytes
      ? Buffer.concat(held.chunks)
      : null;
  }

  begin(id: string, line: Line, sizeBytes: number, work: (checkWanted: () => void) => Promise<Answer>): void {
    const held = this.touch(id) ?? this.hold(id, line, sizeBytes);
    held.chunks = [];
    const checkWanted = (): void => {
      if (this.held.get(id) !== held) throw failure('unavailable', 'Nobody waits for this call any more.');
    };
    held.reply = work(checkWanted).then(
      (answer) => this.replyFor(held, answer),
      (error: unknown) => this.replyForError(error),
    );
  }

  /** For a call that has begun. A reply that ends it is given once, so that nothing is kept after it. */
  async follow(id: string, waitMs: number): Promise<CallReplies['call']> {
    const { clock, node } = this.context;
    const held = this.held.get(id) as Held;
    held.askers++;
    const reply = await within(clock, waitMs, held.reply as Promise<CallReplies['call']>);
    held.askers--;
    held.askedAtMs = clock.monotonicMs();
    if (reply && reply.status !== 'large') this.drop(held);
    return reply ?? { status: 'pending', node };
  }

  chunk(id: string, index: number): Uint8Array | null {
    const held = this.touch(id);
    if (!held?.encoded) return null;
    const end = (index + 1) * LIMITS.chunkBytes;
    if (end >= held.encoded.length) this.drop(held);
    return held.encoded.subarray(index * LIMITS.chunkBytes, end);
  }

  dropAbandoned(): void {
    const beforeMs = this.context.clock.monotonicMs() - ABANDONED_MS;
    for (const held of this.held.values())
      if (held.askers === 0 && held.askedAtMs < beforeMs) this.drop(held);
  }

  private touch(id: string): Held | null {
    const held = this.held.get(id);
    if (held) held.askedAtMs = this.context.clock.monotonicMs();
    return held ?? null;
  }

  private hold(id: string, line: Line, sizeBytes: number): Held {
    this.heldBytes.take(line, sizeBytes);
    const held = {
      id,
      line,
      sizeBytes,
      askers: 0,
      askedAtMs: this.context.clock.monotonicMs(),
      chunks: [],
      reply: null,
      encoded: null,
    };
    this.held.set(id, held);
    return held;
  }

  private drop(held: Held): void {
    if (this.held.get(held.id) !== held) return;
    this.held.delete(held.id);
    this.heldBytes.add(held.line, -held.sizeBytes);
  }

  private replyFor(held: Held, { outcome, replayed }: Answer): CallReplies['call'] {
    if (replayed) this.count('replayed');
    else if (outcome.runs.length === 0) this.count('not-compiled');
    else for (const run of outcome.runs) this.count(run.outcome);
    if (roughSizeOf(outcome) <= LIMITS.chunkBytes) return { status: 'done', outcome, replayed };
    held.encoded = encode(outcome);
    if (this.held.get(held.id) === held) this.heldBytes.add(held.line, held.encoded.length - held.sizeBytes);
    held.sizeBytes = held.encoded.length;
    const { node } = this.context;
    return { status: 'large', node, sha256: sha256(held.encoded), sizeBytes: held.sizeBytes, replayed };
  }

  private replyForError(err: unknown): CallReplies['call'] {
    const { logger, node } = this.context;
    if (!(err instanceof RollboxError)) logger.error({ err }, 'failed at a call');
    const error =
      err instanceof RollboxError
        ? err.toJSON()
        : errorData('internal', `Node ${node} failed: ${messageOf(err)}. Its log has more.`);
    this.count(error.code);
    return { status: 'failed', error };
  }
}
