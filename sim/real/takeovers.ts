// When each node was taken for dead, and whether the promises allowed it.
import type { Evidence, NodeEntry } from './evidence.js';

/** Journals hold wall time, which may be slewed against the monotonic clock that the nodes wait by. */
const CLOCK_SLACK = 0.98;

export interface Takeover {
  readonly node: string;
  /** From the node's last entry before the fence, until it lifted the fence. */
  readonly fromMs: number;
  toMs: number;
  readonly fencedAtMs: number;
  /** How long the node had written nothing, less the outages of NATS. */
  readonly silentMs: number;
  readonly justified: boolean;
}

type Span = readonly [fromMs: number, toMs: number];

/**
 * An outage goes on after the servers have started, until they have leaders. The first entry that any node makes
 * afterwards shows when that was, but may itself be late, so half a grace time before it is not counted.
 */
function outagesOf({ faults, nodeEntries, graceMs }: Evidence): Span[] {
  return faults
    .filter(({ kind }) => kind === 'nats-outage')
    .map(({ fromMs, toMs }) => {
      const backAtMs = nodeEntries.reduce(
        (first, { atMs }) => (atMs > toMs ? Math.min(first, atMs) : first),
        Infinity,
      );
      return [fromMs, Math.max(toMs, backAtMs - graceMs / 2)];
    });
}

function overlapMs(spans: readonly Span[], [fromMs, toMs]: Span): number {
  return spans.reduce(
    (sum, span) => sum + Math.max(0, Math.min(toMs, span[1]) - Math.max(fromMs, span[0])),
    0,
  );
}

function takeoversIn(evidence: Evidence, entries: readonly NodeEntry[]): Takeover[] {
  const outages = outagesOf(evidence);
  const found: Takeover[] = [];
  let open: Takeover[] = [];
  let aliveAtMs = entries[0]?.atMs ?? 0;
  let due = 0;
  for (const { node, counter, atMs, own, events } of entries) {
    const silentMs = atMs - aliveAtMs - overlapMs(outages, [aliveAtMs, atMs]);
    const justified = silentMs >= CLOCK_SLACK * evidence.graceMs;
    // Entries that were compacted unseen may have held a fence, but only if there was time for one.
    if (events.includes('fenced') || (counter > due && justified)) {
      const takeover = { node, fromMs: aliveAtMs, toMs: Infinity, fencedAtMs: atMs, silentMs, justified };
      found.push(takeover);
      open.push(takeover);
    }
    if (events.includes('started')) {
      for (const takeover of open) takeover.toMs = atMs;
      open = [];
    }
    if (own) aliveAtMs = atMs;
    due = counter + 1;
  }
  return found;
}

/**
 * Silence is measured, not inferred from the faults: on a starved machine, or behind a frozen NATS server, a node
 * that no fault struck can miss its grace time too, and the promises allow it to be taken over then.
 */
export function takeoversOf(evidence: Evidence): Takeover[] {
  const nodes = new Set(evidence.nodeEntries.map(({ node }) => node));
  return [...nodes].flatMap((node) =>
    takeoversIn(
      evidence,
      evidence.nodeEntries.filter((entry) => entry.node === node),
    ),
  );
}
