// Nodes keep no history of their memory, so this server samples it for as long as it runs.
import { messageOf } from '../../actors/protocol/errors.js';
import type { NodeReport } from '../../actors/protocol/info.js';
import type { Client } from '../../sdk/index.js';
import { takeSample, type Sample } from '../cli/top/sample.js';
import type { MemoryPoint, NodesReply } from './api.js';

const INTERVAL_MS = 5000;
const KEPT_MS = 3_600_000;

export class NodeHistory {
  readonly #nodes = new Map<string, { report: NodeReport; points: MemoryPoint[] }>();
  #problems: string[] = [];
  #first: Promise<void> | null = null;
  #timer: NodeJS.Timeout | undefined;
  #stopped = false;

  constructor(private readonly client: Pick<Client, 'status' | 'usage'>) {}

  start(): void {
    this.#first = this.#sample();
  }

  stop(): void {
    this.#stopped = true;
    clearTimeout(this.#timer);
  }

  async read(): Promise<NodesReply> {
    await this.#first;
    const nodes = [...this.#nodes.values()]
      .map((series) => ({ ...series, answers: series.points.at(-1)?.[1] != null }))
      .sort((a, b) => a.report.node.localeCompare(b.report.node, 'en', { numeric: true }));
    return { intervalMs: INTERVAL_MS, keptMs: KEPT_MS, nodes, problems: this.#problems };
  }

  async #sample(): Promise<void> {
    try {
      const { nodes, unanswered } = await takeSample(this.client, 0, null);
      this.#problems = unanswered.map(({ node, error }) => `${node}: ${error}`);
      this.#record(nodes);
    } catch (error) {
      this.#problems = [messageOf(error)];
      this.#record([]);
    }
    if (!this.#stopped) this.#timer = setTimeout(() => void this.#sample(), INTERVAL_MS);
  }

  #record(answers: Sample['nodes']): void {
    const atMs = Date.now();
    for (const { node, report, used } of answers) {
      const points = this.#nodes.get(node)?.points ?? [];
      points.push([atMs, report.memoryAskedMb, Math.round(used.memoryMb * 1024) / 1024]);
      this.#nodes.set(node, { report, points });
    }
    for (const [node, series] of this.#nodes) {
      if (series.points.at(-1)?.[0] !== atMs) series.points.push([atMs, null, null]);
      series.points = series.points.filter(([sampledAtMs]) => atMs - sampledAtMs <= KEPT_MS);
      if (series.points.every(([, askedMb]) => askedMb === null)) this.#nodes.delete(node);
    }
  }
}
