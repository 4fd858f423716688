import type { Credential } from '../credentials/records.js';
import type { Stored } from '../ports/journal.js';
import { failure, type RollboxError } from '../protocol/errors.js';
import { sandboxKey, type JournalKey } from '../protocol/subjects.js';
import type { SandboxActor } from '../runtime/actor.js';
import type { Context } from '../runtime/context.js';
import { Copy, type Decide } from '../runtime/copy.js';
import { decodeEntry, unreadable } from '../runtime/entries.js';
import { fromStore, within } from '../runtime/patience.js';
import { decideEnd, lost } from '../sandbox/endings.js';
import type { Supervisor } from '../supervisor/supervisor.js';
import { LINGER_MS } from './parts.js';

/** Journals of sandboxes that do not run here, kept so that fast-forwarding replays each only once. */
const COPIES_MAX = 512;

/** A name that this node may answer for: one that runs here, or one with no live attempt. */
export interface Target {
  readonly copy: Copy;
  /** Set if it runs here. */
  readonly actor: SandboxActor | null;
}

export function moved(node: string | null): RollboxError {
  return failure('moved', `Ask ${node ? `node ${node}` : 'any node'} about this sandbox.`, {
    details: { node },
  });
}

/** A sandbox that is only watched is idle. */
export function keepAlive({ actor }: Target, holder: Credential | null, forMs = 0): void {
  if (!holder?.readOnly) actor?.touch(forMs);
}

/** Commits on a caller's behalf. A live attempt is written to by its own actor only. */
export function commitTo({ copy, actor }: Target, decide: Decide): Promise<void> {
  copy.requireShortQueue();
  return copy.commit((state) => {
    if (state && state.phase !== 'ended' && state.info.id !== actor?.id) throw moved(state.info.node);
    return decide(state);
  });
}

function ownerIn(last: Stored): string | null {
  try {
    return decodeEntry(last).owner;
  } catch (error) {
    throw unreadable(last, error);
  }
}

/** Finds what a request is about. */
export class Directory {
  private readonly copies = new Map<JournalKey, Copy>();

  constructor(
    private readonly context: Context,
    private readonly supervisor: Supervisor,
  ) {}

  keyOf(project: string, name: string): JournalKey {
    return sandboxKey(project, name, this.context.journal.shardCount);
  }

  /**
   * Throws `moved` if the name is live on another node. `isCurrent` says whether a local actor's state fits the
   * request. If it does not, this node may have been fenced without knowing, so the journal is asked.
   */
  async locate(key: JournalKey, isCurrent: (actor: SandboxActor) => boolean = () => false): Promise<Target> {
    const { context, supervisor } = this;
    const actor = await supervisor.actorOf(key);
    if (actor?.live && !isCurrent(actor)) await actor.copy.catchUp();
    if (actor?.live) return { copy: actor.copy, actor };

    const last = await fromStore(context.journal.last(key));
    const owner = last && ownerIn(last);
    if (owner && owner !== context.node) throw moved(owner);
    const copy = await this.copyAt(key, last);
    const { state } = copy;
    if (state && state.phase !== 'ended') {
      const { id, node } = state.info;
      if (node !== context.node) throw moved(node);
      if (supervisor.membership.roll.members.has(id)) {
        throw failure('unavailable', 'The sandbox is not ready on its node.', {
          details: { retryAfterMs: 10 },
        });
      }
      await copy.commit((now) => decideEnd(now, id, lost('its node has no record of it')));
    }
    return { copy, actor: null };
  }

  /** For requests that name an attempt. Asking puts off its idle time-out, unless `holder` may only read. */
  async locateAttempt(
    project: string,
    request: { name: string; id?: string | null },
    holder: Credential | null = null,
  ): Promise<Target> {
    const locate = (): Promise<Target> =>
      this.locate(this.keyOf(project, request.name), (actor) => actor.id === request.id);
    let target = await locate();
    const { state } = target.copy;
    if (!state || (request.id != null && state.info.id !== request.id)) {
      await this.ruleOutStaleReads();
      target = await locate();
    }
    if (target.actor?.id === request.id) keepAlive(target, holder);
    return target;
  }

  /** An up-to-date copy to read from, wherever the sandbox runs. */
  async read(key: JournalKey): Promise<Copy> {
    const read = async (): Promise<Copy> => {
      const last = await fromStore(this.context.journal.last(key));
      // A sandbox that runs here has been replayed already.
      const own = this.supervisor.actorAt(key);
      return own?.live && own.copy.head === last?.sequence ? own.copy : this.copyAt(key, last);
    };
    const copy = await read();
    return copy.state ? copy : this.ruleOutStaleReads().then(read);
  }

  /**
   * For before a final refusal that blames the caller, or a removal. A NATS server that is cut off answers reads for
   * some seconds but takes no write, so read again after one.
   */
  async ruleOutStaleReads(): Promise<void> {
    if (await within(this.context.clock, LINGER_MS, this.supervisor.membership.record(null))) return;
    throw failure('unavailable', 'The node cannot write to its journal. Try again.');
  }

  private async copyAt(key: JournalKey, last: Stored | null): Promise<Copy> {
    const { copies } = this;
    let copy = copies.get(key);
    copies.delete(key);
    if (!last) return new Copy(this.context, key);
    // Retention may have purged what an old copy holds, and then the copy's last entry is gone.
    if (copy && copy.head > 0 && copy.head < last.sequence) {
      const { head } = copy;
      if ((await fromStore(this.context.journal.next(key, head - 1)))?.sequence !== head) copy = undefined;
    }
    copy ??= new Copy(this.context, key);
    copies.set(key, copy);
    if (copies.size > COPIES_MAX) copies.delete(copies.keys().next().value as JournalKey);
    if (copy.head < last.sequence) await copy.catchUp();
    return copy;
  }
}
