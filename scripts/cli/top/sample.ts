// What `rollbox top` knows at one moment. `--json` prints it as it is.
import { messageOf } from '../../../actors/protocol/errors.js';
import type { Client, NodeUsage, SandboxUsage } from '../../../sdk/index.js';

/** One node that does not answer must not hide the others. */
const ANSWER_MS = 5000;

export interface NodeSample extends Omit<NodeUsage, 'sandboxes'> {
  readonly node: string;
  readonly atMs: number;
}

export interface SandboxSample extends SandboxUsage {
  readonly node: string;
  /** Cores in use since the sample before. Null if it was not in that one. */
  readonly cpuRate: number | null;
}

export interface Sample {
  readonly nodes: readonly NodeSample[];
  readonly unanswered: readonly { readonly node: string; readonly error: string }[];
  /** The largest first, by memory that is resident or paged out. */
  readonly sandboxes: readonly SandboxSample[];
}

/** Asks every node for its `limit` largest sandboxes. Rates count from `before`. */
export async function takeSample(
  client: Pick<Client, 'status' | 'usage'>,
  limit: number,
  before: Sample | null,
): Promise<Sample> {
  const cpuMsBefore = new Map(before?.sandboxes.map(({ id, used }) => [id, used.cpuMs]));
  const nodes: NodeSample[] = [];
  const unanswered: Sample['unanswered'][number][] = [];
  const sandboxes: SandboxSample[] = [];

  const ask = async ({ node }: { node: string }): Promise<void> => {
    const signal = AbortSignal.timeout(ANSWER_MS);
    try {
      const { sandboxes: largest, ...usage } = await client.usage(node, { limit, signal });
      const atMs = Date.now();
      const elapsedMs = atMs - (before?.nodes.find((earlier) => earlier.node === node)?.atMs ?? NaN);
      nodes.push({ node, atMs, ...usage });
      for (const sandbox of largest) {
        const rate = (sandbox.used.cpuMs - (cpuMsBefore.get(sandbox.id) ?? NaN)) / elapsedMs;
        sandboxes.push({ ...sandbox, node, cpuRate: Number.isFinite(rate) ? Math.max(0, rate) : null });
      }
    } catch (error) {
      const silence = `It did not answer within ${ANSWER_MS / 1000} s.`;
      unanswered.push({ node, error: signal.aborted ? silence : messageOf(error) });
    }
  };
  await Promise.all((await client.status()).nodes.map(ask));

  const byName = (a: { node: string }, b: { node: string }): number =>
    a.node.localeCompare(b.node, 'en', { numeric: true });
  const sizeMb = ({ used }: SandboxUsage): number => used.memoryMb + used.swapMb;
  return {
    nodes: nodes.sort(byName),
    unanswered: unanswered.sort(byName),
    sandboxes: sandboxes.sort((a, b) => sizeMb(b) - sizeMb(a) || a.name.localeCompare(b.name)),
  };
}
