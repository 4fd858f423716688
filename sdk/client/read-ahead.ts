// Fast-forwards from pages of the journal, where a request for each step would take three round trips.
//
// It gives only what the node would: the recorded end of a step whose id and action are the same. All else, and so
// every refusal, is left to the node.
import { RollboxError } from '../../actors/protocol/errors.js';
import type { StepAccepted } from '../../actors/protocol/events.js';
import type { SandboxInfo } from '../../actors/protocol/info.js';
import type { Replies, Request } from '../../actors/protocol/operations.js';
import { differences } from '../../actors/sandbox/difference.js';
import type { Done } from './channel.js';
import type { Link } from './link.js';

/** Fewer recorded steps than this are not worth a page. */
export const STEPS_MIN = 32;
/** A step goes to the node at least this often, so that a worker soon learns that it has been replaced. */
export const TRUSTED_MS = 100;

export class ReadAhead {
  /** From the latest page, by key or position. */
  readonly #recorded = new Map<unknown, { readonly accepted: StepAccepted; readonly end: Done }>();
  /** Where the next page begins. Null if there is none, or while one is being read. */
  #after: number | null = 0;
  #lastNumberRead = 0;
  #trustedUntilMs = -Infinity;

  /** `sandbox` is as it was when this worker took it over. */
  constructor(
    private readonly link: Link,
    private readonly sandbox: Pick<SandboxInfo, 'name' | 'id' | 'attempt' | 'stepCount'>,
  ) {}

  /** Answers `request` from the page, or else by `ask`, which sends it along `route`. */
  async answer(
    request: Request<'step'>,
    route: { readonly target: string },
    ask: () => Promise<Replies['step']>,
  ): Promise<Replies['step']> {
    const { link } = this;
    const id = request.key ?? request.position;
    const known = this.#recorded.get(id);
    this.#recorded.delete(id);
    const nowMs = link.clock.monotonicMs();
    const trusted = nowMs < this.#trustedUntilMs && !link.closed;
    if (known && trusted && differences(known.accepted.action, request.action).length === 0) return known.end;

    this.#trustedUntilMs = -Infinity;
    const reply = await ask();
    this.#trustedUntilMs = nowMs + TRUSTED_MS;
    if (reply.status === 'done' && reply.replayed && this.#isPageDue(reply.number))
      await this.#read(route.target);
    return reply;
  }

  #isPageDue(number: number): boolean {
    const left = this.sandbox.stepCount - number;
    return this.#after !== null && number > this.#lastNumberRead && left >= STEPS_MIN;
  }

  async #read(target: string): Promise<void> {
    const { name, id, attempt } = this.sandbox;
    const after = this.#after;
    this.#after = null;
    try {
      const page = await this.link.ask('history', { name, attempt, after }, { route: { target } });
      if (page.sandbox.id === id) this.#keep(page);
    } catch (error) {
      // The step at hand has its answer. Later ones go to the node, which says what is wrong.
      if (!(error instanceof RollboxError)) throw error;
    }
  }

  #keep({ entries, next }: Replies['history']): void {
    this.#recorded.clear();
    const begun = new Map<number, StepAccepted>();
    for (const event of entries.flatMap(({ events }) => events)) {
      if (event.type === 'step-accepted' && event.number <= this.sandbox.stepCount) {
        begun.set(event.number, event);
        this.#lastNumberRead = event.number;
      }
      if (event.type !== 'step-finished') continue;
      const { number, result, error } = event;
      const accepted = begun.get(number);
      const end: Done = { status: 'done', number, replayed: true, ...(error ? { error } : { result }) };
      if (accepted) this.#recorded.set(accepted.key ?? accepted.position, { accepted, end });
    }
    this.#after = next;
  }
}
