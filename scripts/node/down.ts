// Stops a home's node and everything that it started. Nothing here needs the daemon or the journal to work.
import { closeSync, existsSync, rmSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { SILENT, type Logger } from '../../actors/ports/world.js';
import { failure } from '../../actors/protocol/errors.js';
import { leftovers, removeEverything } from '../../backends/container/index.js';
import { stopServer } from '../../journal/server/index.js';
import { homePaths } from './home-files.js';
import { inTurn, localHealth, type Say } from './local-node.js';
import { daemonPid, lock, signalDaemon } from './lock.js';

export interface DownRequest {
  /** How long the daemon may go without evicting a sandbox before it is killed. */
  readonly patienceMs: number;
  readonly say: Say;
}

/** How the daemon ended: in good order, by force, or before we came. */
export type DownOutcome = 'left' | 'killed' | 'absent';

export async function down(home: string, { patienceMs, say }: DownRequest): Promise<DownOutcome> {
  if (!existsSync(home)) return 'absent';
  const paths = homePaths(home);
  return inTurn(home, say, async () => {
    const outcome = daemonPid(home) === null ? 'absent' : await dismissDaemon(home, patienceMs);
    const held = await lock(paths.daemonLock, 30_000);
    if (held === null) {
      throw failure(
        'unavailable',
        `A daemon (process ${daemonPid(home) ?? 'unknown'}) still holds ${home}. ` +
          'If a service manager restarts it, stop that service first.',
      );
    }
    try {
      const warn: Logger['warn'] = (_facts, message) => say(message);
      rmSync(paths.node, { force: true });
      await stopServer(paths.server);
      await removeEverything({ home, logger: { ...SILENT, warn, error: warn } });
    } finally {
      closeSync(held);
    }
    const left = await leftovers(home);
    if (left.length === 0) return outcome;
    throw failure('internal', `These could not be removed; run "rollbox down" again:\n${left.join('\n')}`);
  });
}

async function dismissDaemon(home: string, patienceMs: number): Promise<DownOutcome> {
  signalDaemon(home, 'SIGUSR2');
  let outcome: DownOutcome = 'left';
  let fewest = Infinity;
  let progressAtMs = performance.now();
  while (daemonPid(home) !== null) {
    if (performance.now() - progressAtMs > patienceMs) {
      signalDaemon(home, 'SIGKILL');
      outcome = 'killed';
    }
    await sleep(50);
    const held = (await localHealth(home))?.report?.sandboxes ?? Infinity;
    if (held < fewest) [fewest, progressAtMs] = [held, performance.now()];
  }
  return outcome;
}
