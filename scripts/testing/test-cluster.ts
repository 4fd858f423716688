// Real nodes that share one NATS server on loopback, torn down with their test.
import type { Test } from 'tap';
import { lendPrograms } from '../../backends/container/testing/own-store.js';
import type { Store } from '../../journal/index.js';
import { openStore, startServer } from '../../journal/testing/servers.js';
import type { Client, NodeInfo, Process, Sandbox } from '../../sdk/index.js';
import { TestNode, until } from './test-node.js';

/** No node is taken for dead, however starved the machine, unless a test shortens this. */
export const LONG_GRACE = ['--grace', '1h'];

export class TestCluster {
  /** By id. */
  readonly nodes: Record<string, TestNode> = {};
  client!: Client;

  private constructor(
    private readonly t: Test,
    private readonly server: { url: string; token: string },
  ) {}

  /** Every node gets `args`. */
  static async start(t: Test, ids: readonly string[], args: readonly string[] = []): Promise<TestCluster> {
    const cluster = new TestCluster(t, await startServer(t));
    await Promise.all(ids.map((id) => cluster.add(id, args)));
    cluster.client = await cluster.nodes[ids[0]].connect();
    return cluster;
  }

  async add(id: string, args: readonly string[]): Promise<void> {
    const { url, token } = this.server;
    const joining = ['--node-id', id, '--url', url, '--token', token, '--heartbeat', '250ms', ...LONG_GRACE];
    const node = new TestNode(this.t);
    if (args.includes('--layer-store')) await lendPrograms(node.home);
    await node.up([...joining, ...args]);
    this.nodes[id] = node;
  }

  /** The journal and the blobs, read behind the nodes' backs. */
  store(): Promise<Store> {
    return openStore(this.t, this.server);
  }

  /** Waits until some node's view of the cluster satisfies `holds`. */
  untilNodes(what: string, holds: (nodes: readonly NodeInfo[]) => boolean): Promise<unknown> {
    return until(what, async () => holds((await this.client.status()).nodes));
  }

  create(prefix: string, count: number, labels = { job: prefix }): Promise<Sandbox[]> {
    const names = Array.from({ length: count }, (_, index) => `${prefix}/${index}`);
    return Promise.all(names.map((name) => this.client.sandbox({ name, labels })));
  }
}

/** Starts a command that counts its runs in /runs, and goes on until its stdin is closed. */
export async function startGated(box: Sandbox): Promise<Process> {
  const gated = await box.spawn('echo ran >> /runs; echo begun; cat; cat /runs', { keepStdinOpen: true });
  for await (const { text } of gated.output()) if (text) break;
  return gated;
}

/** Lets such a command end, and gives its output. */
export async function openGate(gated: Process): Promise<string> {
  await gated.stdin.end();
  return (await gated.wait()).stdout;
}

export const RAN_ONCE = 'begun\nran\n';
