// `rollbox up`, `node` and `down`.
import { homeFolder } from '../../sdk/home.js';
import { layerStoreOf } from '../node/config.js';
import { configFor, up } from '../node/up.js';
import { prepare } from '../setup/prepare.js';
import { givenConfig } from './node-flags.js';
import { print, printJson, say } from './print.js';

const DOWN_PATIENCE_MS = 20_000;

type UpOptions = { reset?: boolean; restart?: boolean; timeout?: number; json?: boolean };

export async function upCommand(options: UpOptions): Promise<void> {
  const home = homeFolder();
  const { reset, restart, timeout: timeoutMs } = options;
  const request = { given: givenConfig(options), reset, restart, timeoutMs, say };
  const { pid, node, url, http, started } = await up(home, request);
  if (options.json) return printJson({ pid, node, url, http, home, started });
  print(`Node ${node} is ${started ? '' : 'already '}up at ${url} (process ${pid}, home ${home}).`);
}

export async function nodeCommand(options: { reset?: boolean }): Promise<void> {
  const home = homeFolder();
  const config = configFor(home, { given: givenConfig(options), reset: options.reset });
  await prepare({ store: layerStoreOf(home, config), onProgress: say });
  const { runDaemon } = await import('../node/daemon.js');
  await runDaemon(home, config, process.stdout);
  await new Promise<never>(() => {});
}

export async function downCommand(options: { timeout?: number }): Promise<void> {
  const home = homeFolder();
  const { down } = await import('../node/down.js');
  const outcome = await down(home, { patienceMs: options.timeout ?? DOWN_PATIENCE_MS, say });
  const messages = {
    left: 'The node is down, and its sandboxes are gone.',
    killed: 'The daemon did not finish and was killed. Its sandboxes are gone, and will be recorded as lost.',
    absent: `No daemon was running in ${home}, and nothing of one is left running.`,
  };
  print(messages[outcome]);
}
