// A node's own journal: which sandboxes it answers for. These shapes are stored.
import assert from 'node:assert/strict';
import type { Entry } from '../protocol/events.js';
import type { JournalKey } from '../protocol/subjects.js';
import type { Outage } from '../sandbox/expiry.js';

/** An entry with no events says only that the node is alive. */
export type NodeEvent =
  /** A daemon takes the journal over. It also lifts a fence. */
  | { readonly type: 'started'; readonly boot: string }
  | { readonly type: 'admitted'; readonly id: string; readonly key: JournalKey }
  | { readonly type: 'released'; readonly id: string }
  | { readonly type: 'outage'; readonly fromMs: number; readonly toMs: number }
  | { readonly type: 'draining'; readonly draining: boolean }
  /** The node was shut down with no sandbox left. */
  | { readonly type: 'left' }
  /** By another node. Every member is to be marked lost, and none may be admitted until `started`. */
  | { readonly type: 'fenced'; readonly by: string }
  /** By the node that fenced: every member's journal now says that it has ended. */
  | { readonly type: 'swept' }
  /** Replay may begin here. Every member is admitted again after it, and then all before it is purged. */
  | {
      readonly type: 'snapshot';
      readonly boot: string | null;
      readonly draining: boolean;
      readonly fenced: boolean;
      readonly outages: readonly Outage[];
    };

export const OUTAGES_MAX = 64;

function withOutage(outages: readonly Outage[], outage: Outage): readonly Outage[] {
  const [first, second, ...rest] = [...outages, outage];
  if (!first || !second || outages.length < OUTAGES_MAX) return [...outages, outage];
  // The two oldest become one of the same length in all.
  return [[second[0] - (first[1] - first[0]), second[1]], ...rest];
}

/** The fold of a node's journal. It changes in place, since it holds thousands of members. */
export class Roll {
  /** From sandbox id to its journal. */
  readonly members = new Map<string, JournalKey>();
  boot: string | null = null;
  draining = false;
  fenced = false;
  outages: readonly Outage[] = [];
  /** When the node itself last wrote, by its own clock. */
  aliveAtMs: number | null = null;
  head = 0;
  counter = -1;
  entriesSinceSnapshot = 0;

  /** Throws on a gap, a repeat or an unknown event. */
  fold(entry: Entry<NodeEvent>, sequence: number): void {
    const due = this.counter + 1;
    // What came before a snapshot may be purged at any time, even between two pages of a replay.
    if (entry.counter > due && entry.events[0]?.type === 'snapshot') this.members.clear();
    else assert(entry.counter === due, `its counter is ${entry.counter} where ${due} is due`);
    this.entriesSinceSnapshot++;
    for (const event of entry.events) this.apply(event);
    if (entry.owner !== null) this.aliveAtMs = entry.atMs;
    this.counter = entry.counter;
    this.head = sequence;
  }

  private apply(event: NodeEvent): void {
    switch (event.type) {
      case 'started':
        this.boot = event.boot;
        this.fenced = false;
        break;
      case 'admitted':
        this.members.set(event.id, event.key);
        break;
      case 'released':
        this.members.delete(event.id);
        break;
      case 'outage':
        this.outages = withOutage(this.outages, [event.fromMs, event.toMs]);
        break;
      case 'draining':
        this.draining = event.draining;
        break;
      case 'fenced':
        this.fenced = true;
        break;
      case 'swept':
        this.members.clear();
        break;
      case 'snapshot':
        ({ boot: this.boot, draining: this.draining, fenced: this.fenced, outages: this.outages } = event);
        this.entriesSinceSnapshot = 0;
        break;
      case 'left':
        break;
      default:
        assert.fail(`"${(event as NodeEvent).type}" is unknown to this release`);
    }
  }
}

/** Whether a journal whose last entry is this one needs nothing more from other nodes. */
export function isSettled(last: Entry<NodeEvent>): boolean {
  return last.events.some((event) => event.type === 'left' || event.type === 'swept');
}
