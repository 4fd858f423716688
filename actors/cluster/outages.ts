// When each node's daemon was away. A node's own journal has that, so no sandbox's journal needs an entry for it.
import type { SandboxInfo } from '../protocol/info.js';
import type { Context } from '../runtime/context.js';
import type { Outage } from '../sandbox/expiry.js';
import { NodeJournal } from '../supervisor/node-journal.js';
import { OUTAGES_MAX, type Roll } from '../supervisor/roll.js';

interface Followed {
  readonly journal: NodeJournal;
  reading: Promise<void> | null;
}

export class Outages {
  private readonly others = new Map<string, Followed>();

  constructor(
    private readonly context: Context,
    private readonly own: Roll,
  ) {}

  /** Those in the life of one attempt. Undefined if its node's journal cannot be read. */
  async during({ node, createdAtMs, endedAtMs }: SandboxInfo): Promise<Outage[] | undefined> {
    const untilMs = endedAtMs ?? Infinity;
    try {
      const { outages } = node === this.context.node ? this.own : await this.rollOf(node, untilMs);
      // The first of a full list stands for all older ones, and has no true times.
      const exact = outages.slice(outages.length < OUTAGES_MAX ? 0 : 1);
      return exact.filter(([fromMs, toMs]) => toMs > createdAtMs && fromMs < untilMs);
    } catch (err) {
      this.others.delete(node);
      this.context.logger.warn({ err, node }, "could not read a node's outages");
      return undefined;
    }
  }

  private async rollOf(node: string, untilMs: number): Promise<Roll> {
    const followed = this.others.get(node) ?? { journal: new NodeJournal(this.context, node), reading: null };
    this.others.set(node, followed);
    const { journal } = followed;
    if ((journal.roll.aliveAtMs ?? 0) < untilMs) {
      await (followed.reading ??= journal.catchUp().finally(() => {
        followed.reading = null;
        journal.roll.members.clear();
      }));
    }
    return journal.roll;
  }
}
