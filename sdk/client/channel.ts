// Requests about one attempt of one sandbox, sent to the node that is thought to own it.
import type { Action } from '../../actors/protocol/actions.js';
import { errorData, failure, hasCode } from '../../actors/protocol/errors.js';
import type { Payload } from '../../actors/protocol/fields.js';
import type { SandboxInfo } from '../../actors/protocol/info.js';
import type { Operation, Replies, Request, StepProgress } from '../../actors/protocol/operations.js';
import type { Copies, Link, Route } from './link.js';
import { putBlob, type Upload } from './payloads.js';
import { Poll } from './poll.js';
import type { ReadAhead } from './read-ahead.js';

/** Tried even if they take longer than `retryForMs`, as one large upload may. */
const UPLOADS_MIN = 3;

/** A step that has passed its checks, and lacks only an id. */
export interface Draft {
  readonly action: Action;
  readonly value?: Payload;
  /** The content of the blob that the action or the value names, if either does. */
  readonly upload?: Upload | null;
}

export type StepId = { readonly position: number } | { readonly key: string };
export type Done = Extract<StepProgress, { status: 'done' }>;

/** A step on its way to being accepted. */
export class Offer implements Copies {
  inDoubt = false;
  resend: (() => void) | null = null;
  readonly request: Request<'step'>;

  constructor(
    channel: Channel,
    readonly draft: Draft,
    stepId: StepId,
    waitMs: number,
  ) {
    const { name, id, token, link } = channel;
    this.request = { name, id, token, caller: link.caller, ...stepId, action: draft.action, waitMs };
    if (draft.value) this.request.value = draft.value;
  }

  /** Asks to hear of the acceptance now, rather than with the result. */
  hurry(): void {
    if (this.request.waitMs === 0) return;
    this.request.waitMs = 0;
    this.resend?.();
  }
}

export class Channel implements Route {
  readonly name: string;
  readonly id: string;
  node: string;
  target: string;

  constructor(
    readonly link: Link,
    sandbox: Pick<SandboxInfo, 'name' | 'id' | 'node'>,
    /** Null for a caller that has attached. */
    readonly token: string | null,
    private readonly readAhead: ReadAhead | null = null,
  ) {
    this.name = sandbox.name;
    this.id = sandbox.id;
    this.node = this.target = sandbox.node;
  }

  ask<O extends Operation>(
    operation: O,
    fields: Omit<Request<O>, 'name' | 'id'>,
    signal: AbortSignal | null,
  ): Promise<Replies[O]> {
    const request = { name: this.name, id: this.id, ...fields } as Request<O>;
    return this.link.ask(operation, request, { route: this, patient: true, signal });
  }

  /** Gets a step accepted or refused, unless its end has been read ahead. */
  send(offer: Offer): Promise<Replies['step']> {
    return this.readAhead?.answer(offer.request, this, () => this.#deliver(offer)) ?? this.#deliver(offer);
  }

  /** Its blob goes only if the node lacks it, so replay sends none. */
  async #deliver(offer: Offer): Promise<Replies['step']> {
    const { link } = this;
    const startMs = link.clock.monotonicMs();
    for (let uploads = 0; ; uploads++) {
      try {
        return await link.ask('step', offer.request, { route: this, patient: true, copies: offer });
      } catch (error) {
        if (!hasCode(error, 'blob-missing') || !offer.draft.upload) throw error;
        // A daemon that restarts forgets what was uploaded to it.
        if (uploads >= UPLOADS_MIN && link.clock.monotonicMs() - startMs >= link.retryForMs) {
          throw link.giveUp(errorData('unavailable', 'The node keeps losing what is uploaded to it.'));
        }
        if (uploads > 0) await link.pause(link.backoffMs(uploads));
        await putBlob(this, offer.draft.upload);
      }
    }
  }

  /** Like `send`, for any step but the look-up of a `remember`. */
  async accept(offer: Offer): Promise<StepProgress> {
    const reply = await this.send(offer);
    if (reply.status !== 'absent') return reply;
    throw failure('internal', `The node neither accepted nor refused a step of "${this.name}".`);
  }

  /** Waits for the end of a step that was accepted. */
  async finish(accepted: StepProgress, signal: AbortSignal | null): Promise<Done> {
    if (accepted.status === 'done') return accepted;
    // Only the reply to the step itself knows which worker asks.
    return { ...(await this.wait(accepted.number, signal)), replayed: accepted.replayed };
  }

  /** With `wake`, a sandbox that is paused now is woken. One that is paused during the wait stays so. */
  async wait(step: number, signal: AbortSignal | null, wake = false): Promise<Done> {
    if (wake) {
      const progress = await this.ask('wait', { step, waitMs: 0, wake, token: this.token }, signal);
      if (progress.status === 'done') return progress;
    }
    for (const poll = new Poll(this.link); ; await poll.again()) {
      const progress = await this.ask('wait', { step, waitMs: poll.waitMs }, signal);
      if (progress.status === 'done') return progress;
    }
  }
}
