// Makes a plan's moves in a new sandbox. Every step has a key made of its recorded number, so making the same moves
// again runs nothing twice, and the positions are left to the caller.
import { inputOf } from '../../actors/protocol/actions.js';
import { encode } from '../../actors/protocol/codec.js';
import { errorFrom } from '../../actors/protocol/errors.js';
import type { Payload } from '../../actors/protocol/fields.js';
import { LIMITS } from '../../actors/protocol/limits.js';
import type { StepProgress } from '../../actors/protocol/operations.js';
import type { StepEnd } from '../../actors/protocol/results.js';
import { differenceOf, type Side, type StepDifference } from './branch-compare.js';
import { isUnknown, type Move, type RecordedStep } from './branch-plan.js';
import { Offer, type Channel, type Draft } from './channel.js';
import { chunksOf, outgoing, type Upload } from './payloads.js';
import { Poll } from './poll.js';
import { dataOf } from './results.js';

export const KEY_PREFIX = 'rollbox-branch/';

export interface RerunSetup {
  readonly channel: Channel;
  /** Reads a payload of the original. */
  readonly bytes: Side['bytes'];
  readonly exact: boolean;
  /** Steps that an earlier worker got accepted. No pause is kept before them. */
  readonly stepsDone: number;
  readonly signal: AbortSignal | null;
  readonly beforeStep: (step: number) => unknown;
}

/** The recorded key is kept behind the number, for people, in a branch of a branch too. */
function keyOf({ number, key, action }: RecordedStep, leftOut: boolean): string {
  const label = leftOut ? action.kind : key?.replace(/^rollbox-branch\/(\d+\/?)?/, '');
  const whole = `${KEY_PREFIX}${number}${label ? `/${label}` : ''}`;
  return whole.length <= LIMITS.keyChars ? whole : `${KEY_PREFIX}${number}`;
}

async function* inChunks(pieces: AsyncIterable<Uint8Array>): AsyncGenerator<Uint8Array> {
  let held: Uint8Array = new Uint8Array();
  for await (const piece of pieces) {
    held = held.length === 0 ? piece : Buffer.concat([held, piece]);
    for (; held.length >= LIMITS.chunkBytes; held = held.subarray(LIMITS.chunkBytes))
      yield held.subarray(0, LIMITS.chunkBytes);
  }
  if (held.length > 0) yield held;
}

export class Rerun {
  /** From a recorded number to the number here. */
  readonly #numbers = new Map<number, number>();
  /** Started and not yet awaited, by recorded number. */
  readonly #open = new Map<number, StepProgress>();

  constructor(private readonly setup: RerunSetup) {}

  /** Throws the platform's errors, so no difference is ever one of them or follows from one. */
  async *differences(moves: readonly Move[]): AsyncGenerator<StepDifference> {
    for (const move of moves) {
      this.setup.signal?.throwIfAborted();
      const difference = move.type === 'start' ? await this.#start(move) : await this.#await(move);
      if (!difference) continue;
      await this.#requireSound();
      yield difference;
    }
    await this.#requireSound();
  }

  async #start({ step, gapMs, leftOut }: Extract<Move, { type: 'start' }>): Promise<null> {
    const { channel, stepsDone, signal, beforeStep } = this.setup;
    if (step.number > stepsDone && gapMs > 0) await channel.link.pause(gapMs);
    signal?.throwIfAborted();
    await beforeStep(step.number);
    signal?.throwIfAborted();
    const offer = new Offer(channel, this.#draft(step, leftOut), { key: keyOf(step, leftOut) }, 0);
    const progress = await channel.accept(offer);
    this.#numbers.set(step.number, progress.number);
    this.#open.set(step.number, progress);
    if (offer.draft.action.kind === 'remember') this.#open.delete(step.number);
    return null;
  }

  #draft({ action, end }: RecordedStep, leftOut: boolean): Draft {
    if (leftOut) {
      const { payload, upload } = outgoing(encode(`This ${action.kind} was not made again.`), 'note');
      return { action: { kind: 'remember' }, value: payload, upload };
    }
    if (action.kind === 'remember') {
      const value = dataOf(end ?? {});
      return { action, value, upload: this.#upload(value) };
    }
    const upload = this.#upload(inputOf(action));
    if (!('step' in action)) return { action, upload };
    return { action: { ...action, step: this.#numbers.get(action.step) ?? action.step }, upload };
  }

  #upload(payload: Payload | null): Upload | null {
    if (!payload || payload instanceof Uint8Array) return null;
    return { ...payload, chunks: () => inChunks(this.setup.bytes(payload)) };
  }

  async #await({ step, patienceMs }: Extract<Move, { type: 'await' }>): Promise<StepDifference | null> {
    const { channel, bytes, exact, signal } = this.setup;
    const accepted = this.#open.get(step.number)!;
    const end = await this.#endOf(accepted, patienceMs ?? Infinity);
    if (end) this.#open.delete(step.number);
    if (isUnknown(step.end)) return null;
    const second: Side = { end, bytes: (payload) => chunksOf(channel, payload, signal) };
    const difference = await differenceOf({ end: step.end, bytes }, second, exact);
    return difference && { step: step.number, branchStep: accepted.number, ...difference };
  }

  /** Null if it is still running after `patienceMs`. */
  async #endOf(accepted: StepProgress, patienceMs: number): Promise<StepEnd | null> {
    const { channel, signal } = this.setup;
    const { clock } = channel.link;
    const untilMs = clock.monotonicMs() + patienceMs;
    let progress = accepted;
    for (const poll = new Poll(channel.link); progress.status !== 'done'; await poll.again()) {
      const waitMs = Math.max(0, Math.min(poll.waitMs, untilMs - clock.monotonicMs()));
      progress = await channel.ask(
        'wait',
        { step: accepted.number, waitMs, wake: true, token: channel.token },
        signal,
      );
      if (progress.status === 'done') break;
      if (waitMs === 0) return null;
    }
    if (progress.error && isUnknown(progress)) throw errorFrom(progress.error);
    return progress;
  }

  /** A server that the platform killed makes its clients fail, before anybody waits for it. */
  async #requireSound(): Promise<void> {
    for (const accepted of this.#open.values()) await this.#endOf(accepted, 0);
  }
}
