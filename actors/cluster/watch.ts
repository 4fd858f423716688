import type { ProjectJournal } from '../projects/journal.js';
import { hasCode } from '../protocol/errors.js';
import { nodeKey } from '../protocol/subjects.js';
import type { Context } from '../runtime/context.js';
import { decodeEntry } from '../runtime/entries.js';
import { detach, fromStore } from '../runtime/patience.js';
import { isSettled, type NodeEvent } from '../supervisor/roll.js';
import { SILENT_BEATS, type Peers } from './peers.js';
import { takeOver } from './takeover.js';

/** How often in one grace time a silent node's journal is looked at. */
const LOOKS_PER_GRACE = 8;

interface Suspicion {
  head: number;
  /** Since when the head has stood still. */
  sinceMs: number;
  lookAtMs: number;
  looking: boolean;
}

/**
 * Finds dead nodes. A silent heartbeat only starts a suspicion. What convicts is a journal that stands still for a
 * whole grace time in which this node could write its own, so neither an outage of NATS nor a partition between two
 * nodes gets anybody fenced.
 */
export class Watch {
  private readonly suspicions = new Map<string, Suspicion>();
  private renewedAtMs = -Infinity;
  private healthySinceMs = 0;
  private rosterAtMs = -Infinity;

  constructor(
    private readonly context: Context,
    private readonly peers: Peers,
    private readonly projects: ProjectJournal,
  ) {}

  /** Adds the nodes that have a journal and have not been heard, such as one that died before this one started. */
  async readRoster(): Promise<void> {
    const { context, peers } = this;
    this.rosterAtMs = context.clock.monotonicMs();
    const nodes = await fromStore(context.journal.nodes());
    const strangers = nodes.filter((node) => node !== context.node && !peers.has(node));
    await Promise.all(
      strangers.map(async (node) => {
        if ((await this.headOf(node)) !== null) peers.add(node);
      }),
    );
  }

  /** Call this after each renewal of this node's own lease. */
  renewed(): void {
    const { context, peers, suspicions } = this;
    const nowMs = context.clock.monotonicMs();
    if (nowMs - this.renewedAtMs > this.gapMaxMs) this.healthySinceMs = nowMs;
    this.renewedAtMs = nowMs;
    if (nowMs - this.rosterAtMs > context.settings.graceMs) this.inBackground(this.readRoster());

    for (const node of suspicions.keys()) if (!peers.has(node)) suspicions.delete(node);
    for (const peer of peers.all) {
      if (!peers.isSilent(peer)) {
        suspicions.delete(peer.node);
        continue;
      }
      const suspicion = suspicions.get(peer.node) ?? {
        head: 0,
        sinceMs: nowMs,
        lookAtMs: nowMs,
        looking: false,
      };
      suspicions.set(peer.node, suspicion);
      if (suspicion.looking || nowMs < suspicion.lookAtMs) continue;
      suspicion.looking = true;
      this.inBackground(this.look(peer.node, suspicion).finally(() => (suspicion.looking = false)));
    }
  }

  /** A longer gap between this node's own renewals may have hit the others too. */
  private get gapMaxMs(): number {
    const { heartbeatMs, graceMs } = this.context.settings;
    return Math.max(SILENT_BEATS * heartbeatMs, graceMs / 4);
  }

  private inBackground(work: Promise<void>): void {
    const passing = (error: unknown): void => {
      if (!hasCode(error, 'unavailable')) throw error;
    };
    detach(this.context, 'watch the other nodes', work.catch(passing));
  }

  /** Null if the node's journal needs nothing from others. */
  private async headOf(node: string): Promise<number | null> {
    const last = await fromStore(this.context.journal.last(nodeKey(node)));
    return last && !isSettled(decodeEntry<NodeEvent>(last)) ? last.sequence : null;
  }

  private async look(node: string, suspicion: Suspicion): Promise<void> {
    const { clock, random, settings } = this.context;
    // Looks come at random, so that the nodes of a lost rack are shared out among the survivors.
    const askedAtMs = clock.monotonicMs();
    suspicion.lookAtMs = askedAtMs + (settings.graceMs / LOOKS_PER_GRACE) * (0.5 + random.fraction());
    const healthyUntilMs = this.renewedAtMs;
    const head = await this.headOf(node);
    if (head === null) return this.peers.remove(node);
    if (head !== suspicion.head) {
      suspicion.head = head;
      suspicion.sinceMs = clock.monotonicMs();
    } else if (healthyUntilMs - Math.max(suspicion.sinceMs, this.healthySinceMs) >= settings.graceMs) {
      await takeOver(this.context, this.projects, node, head);
      suspicion.lookAtMs = 0;
    }
  }
}
