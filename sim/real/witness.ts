// What the witness process has seen. The run's own process is outside the network, and has no other way in.
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import type { NodeReport } from '../../actors/protocol/info.js';
import type { NodeEntry } from './evidence.js';
import type { Journals } from './journals.js';
import type { Network } from './network.js';
import { Program } from './program.js';
import { NODES, type Site } from './site.js';
import type { Sighting } from './witness-main.js';

const MAIN = fileURLToPath(new URL('./witness-main.js', import.meta.url));

export class Witness {
  /** The streams are set up. */
  ready = false;
  /** Set some time after `askForJournals`. */
  journals: Journals | null = null;
  readonly nodeEntries: NodeEntry[] = [];
  private readonly heartbeats = new Map<string, NodeReport>();
  private program: Program | null = null;

  start(site: Site, network: Network, onCrash: (what: string) => void): void {
    const log = join(site.logs, 'witness.log');
    this.program = new Program({
      command: network.inside('witness', [process.execPath, MAIN]),
      log,
      onLine: (line) => this.hear(JSON.parse(line) as Sighting),
      onEnd: (how) => onCrash(`the witness ended by itself (${how}): see ${log}`),
    });
  }

  /** Whether the node has written its journal since then, and says that it takes sandboxes. */
  servesSince(node: string, sinceMs: number): boolean {
    const last = this.lastEntry(node);
    return last?.own === true && last.atMs > sinceMs && this.heartbeats.get(node)?.state === 'serving';
  }

  allServeSince(sinceMs: number): boolean {
    return NODES.every((node) => this.servesSince(node, sinceMs));
  }

  /** Whether the others have fenced the node and recorded all its sandboxes as lost. */
  isTakenOver(node: string): boolean {
    return this.lastEntry(node)?.events.includes('swept') ?? false;
  }

  askForJournals(): void {
    this.program?.send('journals');
  }

  async kill(): Promise<void> {
    await this.program?.kill();
  }

  private lastEntry(node: string): NodeEntry | undefined {
    return this.nodeEntries.findLast((entry) => entry.node === node);
  }

  private hear(sighting: Sighting): void {
    if (sighting.type === 'ready') this.ready = true;
    if (sighting.type === 'heartbeat') this.heartbeats.set(sighting.report.node, sighting.report);
    if (sighting.type === 'entry') this.nodeEntries.push(sighting.entry);
    if (sighting.type === 'journals') this.journals = sighting.journals;
  }
}
