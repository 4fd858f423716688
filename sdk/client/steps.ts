// Gives steps their ids, so that a step runs once however its replies and its caller's retries fall.
//
// Unkeyed calls take turns. A turn lasts until the step is accepted, and so has the next position, or is refused,
// and so has none. If the retries run out before either is known, the step stays in doubt at that position, and
// the next turn settles it first.
import { action as actionSchema } from '../../actors/protocol/actions.js';
import { check } from '../../actors/protocol/check.js';
import type { RollboxError } from '../../actors/protocol/errors.js';
import * as field from '../../actors/protocol/fields.js';
import type { StepProgress } from '../../actors/protocol/operations.js';
import { abandonable } from './abort.js';
import { takeSignal, withOptions } from './arguments.js';
import { Channel, Offer, type Done, type Draft, type StepId } from './channel.js';
import { digestOf } from './digest.js';
import { gaveUp } from './link.js';
import type { Upload } from './payloads.js';
import { WAIT_FIRST_MS } from './poll.js';
import { throwIfFailed } from './results.js';
import type { StepOptions } from './types.js';

export interface Plan {
  /** A function is called in the step's turn, so slow preparation cannot change the order. */
  readonly draft: Draft | (() => Promise<Draft>);
  readonly key: string | null;
  readonly signal: AbortSignal | null;
  /** The caller wants to hear of the acceptance at once. */
  readonly prompt?: boolean;
}

/** An unkeyed call, together with its caller's retries of it. */
interface Call {
  draft: Draft;
  /** Held while the step is accepted or in doubt. */
  id: StepId | null;
  accepted: boolean;
}

const NO_CALLS: readonly Call[] = [];

function checkKey(key: unknown, call: string): string | null {
  return key == null ? null : check(field.key, key, `key of ${call}`);
}

/** Checks and copies a call's arguments. `fields` are the action's own, and `options` add to them. */
export function planStep(
  call: string,
  fields: object,
  options: StepOptions | null | undefined,
  upload: Upload | null = null,
): Plan {
  const [signal, { key, ...rest }] = takeSignal(options, call);
  const action = check(actionSchema, withOptions(fields, rest, call), `arguments of ${call}`);
  return { draft: { action, upload }, key: checkKey(key, call), signal };
}

export class Steps extends Channel {
  #nextPosition = 1;
  /** Resolves when the last call in line has had its turn. Null if there is no line. */
  #lastTurn: Promise<void> | null = null;
  #callsInLine = 0;
  #offer: Offer | null = null;
  #doubted: Call | null = null;
  /** Calls whose retries ran out, since the last call that was no retry of one. */
  #failed = NO_CALLS;
  /** Why a turn last ended without an answer. */
  #outage: RollboxError | null = null;

  /** Gets a step accepted, then lets `finish` turn it into the call's value. */
  run<T>(plan: Plan, finish: (accepted: StepProgress) => T | Promise<T>): Promise<T> {
    const { key, signal } = plan;
    return abandonable(
      key === null ? this.#runInOrder(plan, finish) : this.#runKeyed(plan, key, finish),
      signal,
    );
  }

  /** Runs a step to its end, and throws its error. */
  complete<T>(plan: Plan, read: (end: Done) => T | Promise<T>): Promise<T> {
    return this.run(plan, async (accepted) => {
      const end = await this.finish(accepted, plan.signal);
      throwIfFailed(end);
      return read(end);
    });
  }

  /** For a step that gives nothing back. */
  perform(plan: Plan): Promise<void> {
    return this.complete(plan, () => {});
  }

  async #runKeyed<T>(
    plan: Plan,
    key: string,
    finish: (accepted: StepProgress) => T | Promise<T>,
  ): Promise<T> {
    const draft = typeof plan.draft === 'function' ? await plan.draft() : plan.draft;
    plan.signal?.throwIfAborted();
    return finish(await this.accept(new Offer(this, draft, { key }, plan.prompt ? 0 : WAIT_FIRST_MS)));
  }

  async #runInOrder<T>(plan: Plan, finish: (accepted: StepProgress) => T | Promise<T>): Promise<T> {
    const { signal } = plan;
    const failedBefore = this.#failed;
    const outageBefore = this.#outage;
    const turnBefore = this.#lastTurn;
    let endTurn!: () => void;
    this.#lastTurn = new Promise((resolve) => (endTurn = resolve));
    this.#callsInLine++;
    this.#offer?.hurry();

    let call: Call | null = null;
    try {
      let accepted: StepProgress;
      try {
        if (turnBefore) await turnBefore;
        const draft = typeof plan.draft === 'function' ? await plan.draft() : plan.draft;
        signal?.throwIfAborted();
        call = this.#recognise(draft, failedBefore);
        // Calls that stood in line during an outage fail with it. Going on would settle the step in doubt behind
        // its caller's back, whose retry would then run it a second time.
        if (this.#outage !== outageBefore) throw this.#outage;
        if (!call.id) await this.#settleDoubt();
        signal?.throwIfAborted();
        accepted = await this.#place(call, plan.prompt || this.#callsInLine > 1 ? 0 : WAIT_FIRST_MS);
      } finally {
        if (--this.#callsInLine === 0) this.#lastTurn = null;
        endTurn();
      }
      return await finish(accepted);
    } catch (error) {
      if (call && gaveUp(error) && !signal?.aborted) this.#failed = [...this.#failed, call];
      throw error;
    }
  }

  /** A call is a retry if it repeats one that had failed when it was made. Any other call ends those chances. */
  #recognise(draft: Draft, failedBefore: readonly Call[]): Call {
    if (failedBefore.length > 0) {
      const digest = digestOf(draft.action);
      const first = failedBefore.find(
        (call) => this.#failed.includes(call) && digestOf(call.draft.action) === digest,
      );
      this.#failed = this.#failed.filter((call) => (first ? call !== first : !failedBefore.includes(call)));
      if (first) return Object.assign(first, { draft });
    }
    return { draft, id: null, accepted: false };
  }

  async #settleDoubt(): Promise<void> {
    if (!this.#doubted) return;
    try {
      await this.#place(this.#doubted, 0);
    } catch (error) {
      // A refusal settles it too, and its own caller has had an error already.
      if (gaveUp(error)) throw error;
    }
  }

  async #place(call: Call, waitMs: number): Promise<StepProgress> {
    call.id ??= this.token === null ? { key: this.link.random.id() } : { position: this.#nextPosition };
    const offer = new Offer(this, call.draft, call.id, waitMs);
    this.#offer = offer;
    try {
      const progress = await this.accept(offer);
      if (!call.accepted) {
        call.accepted = true;
        this.#nextPosition++;
        this.#doubted = null;
      }
      return progress;
    } catch (error) {
      if (gaveUp(error)) this.#outage = error;
      if (!call.accepted) {
        const inDoubt = gaveUp(error) && (offer.inDoubt || this.#doubted === call);
        this.#doubted = inDoubt ? call : null;
        if (!inDoubt) call.id = null;
      }
      throw error;
    } finally {
      this.#offer = null;
    }
  }
}
