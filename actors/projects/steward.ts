// A node's chores for projects: it keeps its shares right, stops the sandboxes of projects that are closing, and
// removes such a project once every node has said that it runs nothing of it.
import pLimit from 'p-limit';
import { ask, type Leftovers } from '../cluster/ask.js';
import type { Peers } from '../cluster/peers.js';
import type { Watch } from '../cluster/watch.js';
import { NoReply } from '../ports/bus.js';
import { hasCode } from '../protocol/errors.js';
import { projectOf } from '../protocol/subjects.js';
import type { Context } from '../runtime/context.js';
import { within } from '../runtime/patience.js';
import { stopped } from '../sandbox/endings.js';
import { SANDBOXES_AT_ONCE } from '../supervisor/recovery.js';
import type { Supervisor } from '../supervisor/supervisor.js';
import { decideShare } from './decide-shares.js';
import { decideClose } from './decide.js';
import type { Draft } from './journal.js';
import type { Account } from './tree.js';

/** A cluster that has never had a project looks for the first once in this many heartbeats. */
const IDLE_BEATS = 30;
/** A node answers another within this time, done or not. */
const SHARE_MS = 1000;
const PROJECTS_PER_SWEEP = 5000;

export class Steward {
  private sweeping: Promise<void> | null = null;

  constructor(
    private readonly context: Context,
    private readonly supervisor: Supervisor,
    private readonly peers: Peers,
    private readonly watch: Watch,
  ) {}

  async round(): Promise<void> {
    const { clock, settings, node } = this.context;
    const { projects, meter } = this.supervisor;
    const unused = projects.head === 0 && meter.held.size === 0;
    if (unused && clock.monotonicMs() - projects.readAtMs < IDLE_BEATS * settings.heartbeatMs) return;
    await meter.reconcile();
    await within(clock, SHARE_MS, this.stopClosing());
    // One node is enough, and two do no harm.
    if (this.peers.all.every((peer) => this.peers.isSilent(peer) || peer.node > node)) await this.sweep();
  }

  /** This node's part in a change that the journal has at `head`. */
  async catchUp(head: number): Promise<Leftovers> {
    const { projects, meter } = this.supervisor;
    await meter.reconcile();
    if (projects.head < head) return { projects: null };
    await within(this.context.clock, SHARE_MS, this.stopClosing());
    return { projects: meter.recovered ? this.closingHere() : null };
  }

  /** Has every node catch up. A node that does not answer counts as one that may run anything. */
  async askAll(): Promise<Leftovers[]> {
    const { head } = this.supervisor.projects;
    const away = (error: unknown): Leftovers => {
      if (error instanceof NoReply || hasCode(error, 'unavailable', 'unsupported')) return { projects: null };
      throw error;
    };
    await this.watch.readRoster();
    const answers = this.peers.all.map(({ node }) => ask(this.context, node, 'projects', { head }));
    return Promise.all([this.catchUp(head), ...answers].map((answer) => answer.catch(away)));
  }

  /** Closes what has expired, and removes what is closing and empty. Callers share one sweep. */
  sweep(): Promise<void> {
    return (this.sweeping ??= this.sweepOnce().finally(() => (this.sweeping = null)));
  }

  private async sweepOnce(): Promise<void> {
    const { projects } = this.supervisor;
    const due = (account: Account | null): boolean =>
      account?.record?.closing === false &&
      (account.record.expiresAtMs ?? Infinity) <= this.context.clock.nowMs();
    const expire = ({ id }: Account): Promise<void> =>
      projects.commit((draft) =>
        draft.record(due(draft.tree.account(id)) ? decideClose(draft.tree.get(id)) : []),
      );
    await Promise.all([...projects.tree.mortal].filter(due).slice(0, PROJECTS_PER_SWEEP).map(expire));

    const doomed = [...projects.tree.mortal]
      .filter((account) => account.closing && !account.parent?.closing)
      .flatMap((account) => [...account.descendants, account])
      .slice(0, PROJECTS_PER_SWEEP)
      .map(({ id, record }) => ({ id, uid: record?.uid }));
    if (doomed.length === 0) return;
    const answers = await this.askAll();
    if (answers.some((answer) => answer.projects === null)) return;
    const busy = new Set(answers.flatMap((answer) => answer.projects ?? []));
    const remove = (draft: Draft, id: string, uid: string | undefined): void => {
      const account = draft.tree.account(id);
      if (!account || account.record?.uid !== uid || account.children.size > 0 || busy.has(id)) return;
      draft.record([...account.shares.keys()].flatMap((node) => decideShare(account, node)));
      draft.record([{ type: 'removed', id }]);
    };
    await Promise.all(doomed.map(({ id, uid }) => projects.commit((draft) => remove(draft, id, uid))));
  }

  private closingHere(): string[] {
    const { projects, meter } = this.supervisor;
    return [...meter.held.keys()].filter((id) => projects.tree.account(id)?.closing);
  }

  private async stopClosing(): Promise<void> {
    const closing = new Set(this.closingHere());
    if (closing.size === 0) return;
    const actors = this.supervisor.liveActors().filter(({ copy }) => closing.has(projectOf(copy.key)));
    await pLimit(SANDBOXES_AT_ONCE).map(actors, async (actor) => {
      await actor.end(stopped('the deletion or expiry of its project'));
      await actor.until(SHARE_MS, () => actor.cleaned);
    });
  }
}
