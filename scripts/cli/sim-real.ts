// `rollbox sim --real`.
import { fileURLToPath } from 'node:url';
import { failure, messageOf } from '../../actors/protocol/errors.js';
import { runTool } from '../../backends/host/tools.js';
import { homeFolder } from '../../sdk/home.js';
import { runChaos, type Verdict } from '../../sim/real/run.js';
import { layerStoreOf, rememberedConfig } from '../node/config.js';
import { clusterServerPath } from '../setup/nats.js';
import { prepare } from '../setup/prepare.js';
import { EXIT, signalExitCode } from './exit-codes.js';
import { givenConfig } from './node-flags.js';
import { counted, print, printJson, say } from './print.js';

export interface RealFlags {
  readonly duration?: number;
  readonly seed?: number;
  readonly json?: boolean;
}

/** The evidence is held in memory, and the journals are never purged. */
const DURATION_MAX_MS = 3_600_000;
const VIOLATIONS_SHOWN = 20;
const SIGNALS = ['SIGINT', 'SIGTERM', 'SIGHUP'] as const;

async function requireTools(): Promise<void> {
  if (process.geteuid?.() !== 0) {
    throw failure('denied', '--real needs root, for network namespaces and containers. Run it with sudo.');
  }
  const packages = { ip: 'iproute2', nft: 'nftables', nsenter: 'util-linux', setpriv: 'util-linux' };
  for (const [tool, name] of Object.entries(packages)) {
    await runTool(tool, ['-V']).catch((error: unknown) => {
      throw failure('unsupported', `--real needs "${tool}": install ${name}. (${messageOf(error)})`);
    });
  }
}

function show(verdict: Verdict): void {
  const { violations, takeovers, bystanderTakeovers } = verdict;
  const listed = (counts: Readonly<Record<string, number>>): string =>
    Object.entries(counts)
      .map(([what, count]) => `${count} ${what}`)
      .join(', ') || 'none';
  print(`Faults     ${listed(verdict.faults)}
Sandboxes  ${listed(verdict.sandboxes)}
Steps      ${verdict.stepsAcknowledged} acknowledged, ${verdict.stepsReplayed} answers replayed, ${verdict.commandsRun} commands run
Errors     ${listed(verdict.errors)}
Takeovers  ${takeovers}, of which ${bystanderTakeovers} of a node that no fault was aimed at
`);
  for (const { check, detail } of violations.slice(0, VIOLATIONS_SHOWN)) print(`${check}: ${detail}`);
  const run = `in ${Math.round(verdict.elapsedMs / 1000)} s with seed ${verdict.seed}`;
  if (violations.length === 0) print(`No violation ${run}.`);
  else
    print(
      `${counted(violations.length, 'violation')} ${run}. The logs and evidence are in ${verdict.folder}.`,
    );
}

export async function simReal({ duration, seed = 1, json }: RealFlags): Promise<void> {
  if ((duration ?? 0) > DURATION_MAX_MS) {
    throw failure('invalid', '--duration is at most 1h. For more, run it again with another --seed.');
  }
  await requireTools();
  const home = homeFolder();
  const store = layerStoreOf(home, { ...rememberedConfig(home), ...givenConfig({}) });
  await prepare({ store, onProgress: say });
  const natsServer = await clusterServerPath(store, say);

  const interruption = new AbortController();
  // The handlers stay, so that a second Ctrl-C does not cut the clean-up short.
  for (const name of SIGNALS) {
    process.on(name, () => {
      say('Interrupted. Cleaning up.');
      process.exitCode = signalExitCode(name);
      interruption.abort();
    });
  }
  const { signal } = interruption;
  const rollbox = [process.execPath, fileURLToPath(new URL('./main.js', import.meta.url))];
  try {
    const verdict = await runChaos({
      rollbox,
      natsServer,
      store,
      seed,
      durationMs: duration ?? null,
      signal,
      say,
    });
    if (verdict.violations.length > 0) process.exitCode = EXIT.failure;
    if (json) printJson(verdict);
    else show(verdict);
  } catch (error) {
    if (error !== signal.reason) throw error;
  }
}
