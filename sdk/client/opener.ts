// Opening a sandbox: one token for the whole effort, so that a lost reply makes no second sandbox and fences nobody.
import { check } from '../../actors/protocol/check.js';
import { RollboxError } from '../../actors/protocol/errors.js';
import { REQUESTS, type Replies, type Request } from '../../actors/protocol/operations.js';
import { sandboxOptions } from '../../actors/protocol/options.js';
import { ANY_NODE } from '../../actors/protocol/subjects.js';
import { abandonable } from './abort.js';
import { takeSignal } from './arguments.js';
import { digestOf } from './digest.js';
import type { Link, Route } from './link.js';
import { Poll } from './poll.js';
import type { Opening } from './sandbox.js';
import type { OpenOptions } from './types.js';

const OPEN_WAIT_MS = 2000;
/** Past this, the oldest is forgotten, and a repeat of that call opens as a new worker would. */
const UNFINISHED_MAX = 100_000;

const { name, ifExists, labels, secrets } = REQUESTS.open.shape;
const openOptions = sandboxOptions.extend({ name: name.nullish(), ifExists, labels, secrets });

export class Opener {
  readonly #link: Link;
  /** By name: calls that ended without a handle, though their request may have landed or may yet. */
  readonly #unfinished = new Map<string, { readonly token: string; readonly digest: string }>();

  constructor(link: Link) {
    this.#link = link;
  }

  async open(given: OpenOptions | undefined): Promise<Opening> {
    const [signal, rest] = takeSignal(given, 'sandbox');
    const { name, ifExists, labels, secrets, ...options } = check(openOptions, rest, 'options of sandbox');
    const { caller, random } = this.#link;
    const fields = { caller, ifExists, options, labels, secrets };
    if (name == null)
      return this.#openUnnamed({ name: `sandbox-${random.id()}`, token: random.id(), ...fields }, signal);

    // A node takes a token that it knows for a repeat, so a call that asks for something else needs a new one.
    const digest = (): string => digestOf([ifExists ?? 'resume', options]);
    const earlier = this.#unfinished.get(name);
    this.#unfinished.delete(name);
    const token = earlier && earlier.digest === digest() ? earlier.token : random.id();
    try {
      return await abandonable(this.#untilOpen({ name, token, ...fields }, true, signal), signal);
    } catch (error) {
      if (signal?.aborted || (error instanceof RollboxError && error.retryable)) {
        if (this.#unfinished.size >= UNFINISHED_MAX)
          this.#unfinished.delete(this.#unfinished.keys().next().value!);
        this.#unfinished.set(name, { token, digest: digest() });
      }
      throw error;
    }
  }

  /** Nobody will learn the name of one that is abandoned, so it is seen through and stopped. */
  async #openUnnamed(request: Request<'open'>, signal: AbortSignal | null): Promise<Opening> {
    const opening = this.#untilOpen(request, false, null);
    try {
      return await abandonable(opening, signal);
    } catch (error) {
      const { name, token, caller } = request;
      opening
        .then(({ sandbox }) => this.#link.ask('stop', { name, id: sandbox.id, token, caller }))
        // If that fails too, the idle time-out ends it.
        .catch(() => {});
      throw error;
    }
  }

  async #untilOpen(fields: Request<'open'>, named: boolean, signal: AbortSignal | null): Promise<Opening> {
    const { sandbox, resumed } = await untilOpen(this.#link, fields, signal);
    return { sandbox, token: fields.token, resumed, named, secrets: fields.secrets ?? null };
  }
}

/** `beforeTakeover` may throw, and then the sandbox's present worker keeps it. */
export async function untilOpen(
  link: Link,
  fields: Request<'open'>,
  signal: AbortSignal | null,
  beforeTakeover?: () => Promise<unknown>,
): Promise<Extract<Replies['open'], { status: 'open' }>> {
  const request = { ...fields, waitMs: OPEN_WAIT_MS, seen: '' };
  const route: Route = { target: ANY_NODE };
  for (const poll = new Poll(link, OPEN_WAIT_MS, OPEN_WAIT_MS); ;) {
    const reply = await link.ask('open', request, { route, signal });
    if (reply.status === 'open') return reply;
    if (reply.progress) link.noteProgress(reply.progress);
    if (reply.seen && beforeTakeover) await beforeTakeover();
    if (reply.node === route.target) await poll.again();
    route.target = reply.node;
    request.seen = reply.seen ?? request.seen;
  }
}
