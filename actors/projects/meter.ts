// Keeps the journal's count of this node's sandboxes at or above the truth: a share is raised before a sandbox is
// admitted, and lowered after it is cleaned up. Shares are totals, so after any crash one write puts them right.
import { hasCode } from '../protocol/errors.js';
import { isDerivedId, ROOT_PROJECT } from '../protocol/projects.js';
import type { Context } from '../runtime/context.js';
import { persist } from '../runtime/patience.js';
import type { Membership } from '../supervisor/membership.js';
import { NO_USE, plus, type Use } from './amounts.js';
import { decideClaim, decideForfeit, decideShare, SHARES_PER_DECISION } from './decide-shares.js';
import { noSuchProject } from './decide.js';
import type { TreeEvent } from './events.js';
import type { Draft, ProjectJournal } from './journal.js';
import type { Tree } from './tree.js';

/** That a project has no quota is believed for this many heartbeats after it was read. */
const TRUSTED_BEATS = 3;

/** What one sandbox counts for. */
export interface Hold {
  readonly project: string;
  readonly use: Use;
}

/** Gives back all that `node` held up to `term`, a sequence of its own journal. */
export async function forfeit(
  context: Context,
  projects: ProjectJournal,
  node: string,
  term: number,
): Promise<void> {
  const decide = (draft: Draft): boolean => {
    const events = projects.head > 0 ? decideForfeit(draft.tree, node, term) : [];
    draft.record(events);
    return events.length >= SHARES_PER_DECISION;
  };
  while (await persist(context, 'give back quota', () => projects.commit(decide)));
}

export class Meter {
  /** Until the node knows all that an earlier daemon left, it lowers no share. */
  recovered = false;
  /** By project, with or without a quota. */
  readonly held = new Map<string, Use>();

  constructor(
    private readonly context: Context,
    private readonly projects: ProjectJournal,
    private readonly membership: Membership,
  ) {}

  /** For a sandbox that exists already, and so cannot be refused. */
  adopt(hold: Hold): Hold {
    this.count(hold, 1);
    return hold;
  }

  /** False if this node has been fenced. Throws `quota`, `not-found` or `unavailable`. */
  async claim(hold: Hold): Promise<boolean> {
    if (this.isKnownFree(hold.project)) return Boolean(this.adopt(hold));
    const claim = (): Promise<boolean> => this.projects.commit((draft) => this.decide(draft, hold));
    try {
      return await claim();
    } catch (error) {
      if (!hasCode(error, 'not-found')) throw error;
      // A server that is cut off answers reads for a while, but takes no write.
      await this.membership.record(null);
      return claim();
    }
  }

  /** Resolves once the journal has it, or could not be read. Then the next heartbeat sees to it. */
  async release(hold: Hold): Promise<void> {
    this.count(hold, -1);
    if (!this.projects.tree.account(hold.project)?.shares.has(this.context.node)) return;
    await this.projects
      .commit((draft) => this.write(draft, this.corrections(draft.tree, [hold.project])))
      .catch((err: unknown) => this.context.logger.debug({ err }, 'could not give back quota yet'));
  }

  /** Reads the journal, and corrects this node's shares. That also counts what ran before its project had a quota. */
  reconcile(): Promise<void> {
    return this.projects.commit((draft) => {
      const shared = draft.tree.sharesOf(this.context.node).map(({ id }) => id);
      this.write(draft, this.corrections(draft.tree, new Set([...shared, ...this.held.keys()])));
    });
  }

  private isKnownFree(project: string): boolean {
    if (project === ROOT_PROJECT) return true;
    const { clock, settings } = this.context;
    if (clock.monotonicMs() - this.projects.readAtMs > TRUSTED_BEATS * settings.heartbeatMs) return false;
    const account = this.projects.tree.account(project);
    return account ? !account.metered && !account.closing : !isDerivedId(project);
  }

  private decide(draft: Draft, hold: Hold): boolean {
    const { node, clock } = this.context;
    const account = draft.tree.account(hold.project);
    if (account ? account.closing : isDerivedId(hold.project)) throw noSuchProject(hold.project);
    if (account?.metered) {
      if (!this.mayWrite(draft.tree)) return false;
      this.write(draft, this.corrections(draft.tree, [hold.project]));
      this.write(draft, decideClaim(account, node, hold.use, Math.round(clock.nowMs())));
    }
    this.count(hold, 1);
    draft.onLoss(() => this.count(hold, -1));
    return true;
  }

  private corrections(tree: Tree, projects: Iterable<string>): TreeEvent[] {
    if (!this.mayWrite(tree)) return [];
    return [...projects]
      .flatMap((id) => decideShare(tree.account(id), this.context.node, this.held.get(id)))
      .slice(0, SHARES_PER_DECISION);
  }

  /** Nobody would give back what a node wrote after its shares were forfeited, if it then died. */
  private mayWrite(tree: Tree): boolean {
    const { roll } = this.membership;
    return this.recovered && !roll.fenced && (tree.terms.get(this.context.node) ?? 0) <= roll.head;
  }

  private write(draft: Draft, events: readonly TreeEvent[]): void {
    if (events.length === 0) return;
    const { node } = this.context;
    const term = this.membership.roll.head;
    if (draft.tree.terms.get(node) !== term) draft.record([{ type: 'term', node, term }]);
    draft.record(events);
  }

  private count({ project, use }: Hold, sign: 1 | -1): void {
    if (project === ROOT_PROJECT) return;
    const total = plus(this.held.get(project) ?? NO_USE, use, sign);
    if (total[0] > 0) this.held.set(project, total);
    else this.held.delete(project);
  }
}
