// A node in a temporary home, for the demo and the benchmark.
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { messageOf } from '../../actors/protocol/errors.js';
import { connect, type Client } from '../../sdk/index.js';
import { signalExitCode } from '../cli/exit-codes.js';
import { say } from '../cli/print.js';
import { prepare } from '../setup/prepare.js';
import type { NodeConfig } from './config.js';
import { down } from './down.js';
import { up } from './up.js';

export interface TemporaryNode {
  /** A scratch folder, which holds the home. */
  readonly folder: string;
  readonly store: string;
  readonly client: Client;
  /** The environment in which a child process finds this node. */
  readonly env: NodeJS.ProcessEnv;
  /** Aborted before the node is removed. Pass it to child processes. */
  readonly signal: AbortSignal;
}

/** Runs `work` as the whole of this process, and removes the node however that ends. */
export async function mainOnTemporaryNode(
  config: NodeConfig,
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

  const folder = mkdtempSync(join(tmpdir(), 'rollbox-'));
  const home = join(folder, 'home');
  const ending = new AbortController();
  const interrupted = new Promise<void>((resolve) => {
    for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) {
      process.on(signal, () => {
        process.exitCode = signalExitCode(signal);
        resolve();
      });
    }
  });
  try {
    const { url, token } = await up(home, { given: { ...config, layerStore: store }, say });
    const client = await connect({ url, token });
    const env = { ...process.env, ROLLBOX_HOME: home, ROLLBOX_URL: url, ROLLBOX_TOKEN: token ?? '' };
    await Promise.race([interrupted, work({ folder, store, client, env, signal: ending.signal })]).finally(
      () => client.close(),
    );
  } catch (error) {
    fail(error);
  }
  ending.abort();
  await down(home, { patienceMs: 20_000, say })
    .then(() => rmSync(folder, { recursive: true, force: true, maxRetries: 10 }))
    .catch(fail);
  await new Promise((done) => process.stdout.write('', done));
  process.exit();
}
