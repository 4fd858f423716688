// A node in a temporary home, for the demo and the benchmark.
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import pLimit from 'p-limit';
import { messageOf } from '../../actors/protocol/errors.js';
import { withdraw } from '../../backends/images/enrolment.js';
import { connect, type Client } from '../../sdk/index.js';
import { signalExitCode } from '../cli/exit-codes.js';
import { say } from '../cli/print.js';
import { prepare } from '../setup/prepare.js';
import type { NodeConfig } from './config.js';
import { down } from './down.js';
import { readIdentity } from './identity.js';
import { up } from './up.js';

const ALL = { recursive: true, force: true, maxRetries: 10 };

export class TemporaryNode {
  /** A scratch folder, which holds the home. */
  readonly folder: string;
  readonly home: string;
  /** The environment in which a child process finds this node. */
  env: NodeJS.ProcessEnv = {};
  private readonly ending = new AbortController();
  /** Aborted before the node is removed. Pass it to child processes. */
  readonly signal: AbortSignal = this.ending.signal;
  /** Work that was interrupted runs on for a moment, and must not start a node behind its removal. */
  private readonly inTurn = pLimit(1);
  private connected: Client | null = null;
  private readonly releases: (() => Promise<unknown>)[] = [];

  constructor(
    readonly store: string,
    parentFolder = tmpdir(),
  ) {
    this.folder = mkdtempSync(join(parentFolder, 'rollbox-'));
    this.home = join(this.folder, 'home');
  }

  get client(): Client {
    if (!this.connected) throw new Error('The temporary node is not up.');
    return this.connected;
  }

  /** Starts the daemon, or restarts it with these settings laid over the earlier ones. Sandboxes run on. */
  up(config: NodeConfig): Promise<Client> {
    return this.inTurn(async () => {
      this.signal.throwIfAborted();
      const given = { ...config, layerStore: this.store };
      const { url, token } = await up(this.home, { given, say: () => {} });
      this.env = {
        ...process.env,
        ROLLBOX_HOME: this.home,
        ROLLBOX_URL: url,
        ROLLBOX_TOKEN: token ?? '',
        ROLLBOX_PROJECT: '',
      };
      return (this.connected ??= await connect({ url, token }));
    });
  }

  /** Replaces the node with an empty one, which has a new client and only these settings. */
  async renew(config: NodeConfig): Promise<Client> {
    await this.clear();
    return this.up(config);
  }

  /** Leaves no node, sandbox, swap or journal. */
  clear(): Promise<void> {
    return this.inTurn(async () => {
      await this.connected?.close();
      this.connected = null;
      await down(this.home, { patienceMs: 20_000, say });
      // Its journal goes with it, and must not stand in the way of the store's collection.
      const cluster = readIdentity(this.home)?.cluster;
      if (cluster)
        await withdraw({ store: this.store, home: this.home, cluster }).catch((error) =>
          say(messageOf(error)),
        );
      rmSync(this.home, ALL);
    });
  }

  /** Makes something that must not outlive the node, such as a mount. A removal waits for `make` to end. */
  hold<T>(make: () => Promise<T>, release?: (made: T) => Promise<unknown>): Promise<T> {
    return this.inTurn(async () => {
      this.signal.throwIfAborted();
      const made = await make();
      if (release) this.releases.push(() => release(made));
      return made;
    });
  }

  /** Releases all that is held, the newest first. One failure does not keep the rest. */
  release(): Promise<void> {
    return this.inTurn(async () => {
      const errors: unknown[] = [];
      for (const release of this.releases.splice(0).reverse()) {
        await release().catch((error: unknown) => errors.push(error));
      }
      if (errors.length > 0) throw errors[0];
    });
  }

  async remove(): Promise<void> {
    this.ending.abort();
    await this.clear().finally(() => this.release());
    rmSync(this.folder, ALL);
  }
}

/** Runs `work` as the whole of this process, and removes the node however that ends. With no `config`, `work` starts it. */
export async function mainOnTemporaryNode(
  config: NodeConfig | null,
  work: (node: TemporaryNode) => Promise<void>,
): Promise<void> {
  const store = resolve(
    process.env.ROLLBOX_STORE || fileURLToPath(new URL('../../../.cache/store', import.meta.url)),
  );
  const fail = (error: unknown): void => {
    say(`rollbox: ${messageOf(error)}`);
    process.exitCode = 1;
  };
  await prepare({ store, onProgress: say }).catch(fail);
  if (process.exitCode) process.exit();

  const interrupted = new Promise<void>((resolve) => {
    for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) {
      process.on(signal, () => {
        process.exitCode = signalExitCode(signal);
        resolve();
      });
    }
    process.on('uncaughtException', (error) => {
      if (!process.exitCode) fail(error);
      resolve();
    });
  });
  const node = new TemporaryNode(store);
  const run = async (): Promise<void> => {
    if (config) await node.up(config);
    await work(node);
  };
  await Promise.race([interrupted, run()]).catch(fail);
  await node.remove().catch(fail);
  await new Promise((done) => process.stdout.write('', done));
  process.exit();
}
