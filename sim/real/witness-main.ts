// The run's eyes inside its network. It reports heartbeats and the nodes' journals as they come, and all the
// sandboxes' journals when a line on stdin asks for them.
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { SILENT } from '../../actors/ports/world.js';
import { decode } from '../../actors/protocol/codec.js';
import { messageOf } from '../../actors/protocol/errors.js';
import type { Entry } from '../../actors/protocol/events.js';
import type { NodeReport } from '../../actors/protocol/info.js';
import { HEARTBEAT_SUBJECT, nodeKey } from '../../actors/protocol/subjects.js';
import { connectStore } from '../../journal/index.js';
import type { NodeEntry } from './evidence.js';
import { readJournals, type Journals } from './journals.js';
import { CLUSTER_URL, LAYOUT, NODES } from './site.js';

export type Sighting =
  | { readonly type: 'ready' }
  | { readonly type: 'heartbeat'; readonly report: NodeReport }
  | { readonly type: 'entry'; readonly entry: NodeEntry }
  | { readonly type: 'journals'; readonly journals: Journals };

const POLL_MS = 250;

const store = await connectStore({ url: CLUSTER_URL, ...LAYOUT, connectWaitMs: Infinity, logger: SILENT });
const heads = new Map<string, number>();
let asked = false;

function tell(sighting: Sighting): void {
  process.stdout.write(`${JSON.stringify(sighting)}\n`);
}

/** The nodes compact their journals, so what they held can only be known by following them. */
async function follow(node: string): Promise<void> {
  for (;;) {
    const stored = await store.journal.next(nodeKey(node), heads.get(node) ?? 0);
    if (!stored) return;
    const { counter, atMs, owner, events } = decode(stored.data) as Entry<{ type: string }>;
    const types = events.map(({ type }) => type);
    tell({ type: 'entry', entry: { node, counter, atMs, own: owner !== null, events: types } });
    heads.set(node, stored.sequence);
  }
}

store.bus.subscribe(HEARTBEAT_SUBJECT, ({ data }) => {
  tell({ type: 'heartbeat', report: decode(data) as NodeReport });
});
createInterface(process.stdin).on('line', () => (asked = true));
tell({ type: 'ready' });

for (; ; await sleep(POLL_MS)) {
  try {
    const journals = asked ? await readJournals(store) : null;
    for (const node of NODES) await follow(node);
    if (!journals) continue;
    asked = false;
    tell({ type: 'journals', journals });
  } catch (error) {
    process.stderr.write(`${new Date().toISOString()} will try again: ${messageOf(error)}\n`);
  }
}
