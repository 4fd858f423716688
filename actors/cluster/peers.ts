import { decode, encode } from '../protocol/codec.js';
import type { NodeInfo, NodeReport } from '../protocol/info.js';
import { HEARTBEAT_SUBJECT } from '../protocol/subjects.js';
import type { Context } from '../runtime/context.js';

/** A node that has missed this many heartbeats gets no new sandboxes, and is watched. */
export const SILENT_BEATS = 3;

/** What this node knows of another. Times are on this node's monotonic clock. */
export interface Peer {
  readonly node: string;
  /** Null for a node that has a journal and has not been heard. */
  report: NodeReport | null;
  reportedAtMs: number;
  /** Its last heartbeat, or when this node learned of it. */
  heardAtMs: number;
  /** Creations sent to it and not answered yet. */
  sent: number;
  /** It did not answer, and has not beaten since. */
  unreachable: boolean;
}

type Heartbeat = NodeReport | { readonly node: string; readonly left: true };

/** The other nodes, from their heartbeats. */
export class Peers {
  /** For drawing at random. */
  all: readonly Peer[] = [];
  private readonly byNode = new Map<string, Peer>();

  constructor(private readonly context: Context) {}

  /** Returns a function that stops listening. */
  listen(): () => void {
    return this.context.bus.subscribe(HEARTBEAT_SUBJECT, ({ data }) => {
      try {
        this.hear(decode(data) as Heartbeat);
      } catch (err) {
        this.context.logger.debug({ err }, 'ignored a malformed heartbeat');
      }
    });
  }

  announce(heartbeat: Heartbeat): void {
    this.context.bus.publish(HEARTBEAT_SUBJECT, encode(heartbeat));
  }

  has(node: string): boolean {
    return this.byNode.has(node);
  }

  add(node: string): Peer {
    let peer = this.byNode.get(node);
    if (!peer) {
      const nowMs = this.context.clock.monotonicMs();
      peer = { node, report: null, reportedAtMs: nowMs, heardAtMs: nowMs, sent: 0, unreachable: false };
      this.byNode.set(node, peer);
      this.all = [...this.all, peer];
    }
    return peer;
  }

  remove(node: string): void {
    if (this.byNode.delete(node)) this.all = [...this.byNode.values()];
  }

  isSilent(peer: Peer): boolean {
    return (
      this.context.clock.monotonicMs() - peer.heardAtMs > SILENT_BEATS * this.context.settings.heartbeatMs
    );
  }

  infos(): NodeInfo[] {
    const nowMs = this.context.clock.monotonicMs();
    return this.all.flatMap(({ report, heardAtMs }) =>
      report ? [{ ...report, silentMs: Math.round(nowMs - heardAtMs) }] : [],
    );
  }

  private hear(heartbeat: Heartbeat): void {
    if (heartbeat.node === this.context.node) return;
    if ('left' in heartbeat) return this.remove(heartbeat.node);
    if (typeof heartbeat.node !== 'string' || !Array.isArray(heartbeat.backends))
      throw new Error('no report');
    const peer = this.add(heartbeat.node);
    peer.report = heartbeat;
    peer.heardAtMs = peer.reportedAtMs = this.context.clock.monotonicMs();
    peer.unreachable = false;
  }
}
