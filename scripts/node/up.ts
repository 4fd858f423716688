// Starts a home's daemon in the background.
import { spawn, type ChildProcess } from 'node:child_process';
import { closeSync, openSync, readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { isDeepStrictEqual } from 'node:util';
import { sha256 } from '../../actors/protocol/codec.js';
import { failure, hasCode, messageOf } from '../../actors/protocol/errors.js';
import { identifyRuntime } from '../../backends/container/runtime.js';
import type { NodeFile } from '../../sdk/home.js';
import { prepare } from '../setup/prepare.js';
import { layerStoreOf, mergeConfig, rememberedConfig, type NodeConfig } from './config.js';
import { homePaths } from './home-files.js';
import { readIdentity } from './identity.js';
import { inTurn, localHealth, localNode, type Say } from './local-node.js';
import { daemonPid, signalDaemon } from './lock.js';

const START_TIMEOUT_MS = 120_000;

export interface UpRequest {
  readonly given: NodeConfig;
  /** Forget what the home remembers. */
  readonly reset?: boolean;
  /** Restart a running daemon even if its settings stay the same. */
  readonly restart?: boolean;
  /** Take a running daemon as it is, whatever its settings. */
  readonly keepRunning?: boolean;
  readonly timeoutMs?: number;
  readonly say: Say;
}

/** The configuration that a start with these flags runs under. */
export function configFor(home: string, { given, reset }: Pick<UpRequest, 'given' | 'reset'>): NodeConfig {
  // In a shell that has run `rollbox env`, ROLLBOX_URL names this home's own server, which we must start.
  const { url, token, ...rest } = given;
  const isOwnServer = token !== undefined && sha256(token) === readIdentity(home)?.privateTokenSha256;
  return mergeConfig(reset ? {} : rememberedConfig(home), isOwnServer ? rest : given);
}

/** Returns once the node serves. */
export async function up(home: string, request: UpRequest): Promise<NodeFile & { started: boolean }> {
  const { say, timeoutMs = START_TIMEOUT_MS } = request;
  return inTurn(home, say, async () => {
    const config = configFor(home, request);
    const earlier = rememberedConfig(home);
    const changed = !request.keepRunning && !isDeepStrictEqual(config, earlier);
    if (daemonPid(home) !== null && !changed && !request.restart) {
      const running = await untilServing(home, () => daemonPid(home) !== null, timeoutMs);
      if (running) return { ...running, started: false };
    }

    await prepare({ store: layerStoreOf(home, config), home, onProgress: say });
    // Before a running daemon is ended for it.
    if (config.ociRuntime) await identifyRuntime(config.ociRuntime);
    const replaces = daemonPid(home) !== null;
    if (replaces) {
      say(`Restarting the daemon${changed ? ' with the new settings' : ''}. Its sandboxes run on.`);
      await endDaemon(home);
    }
    try {
      return { ...(await start(home, config, timeoutMs)), started: true };
    } catch (error) {
      if (!replaces || !changed || !hasCode(error, 'start-failed')) throw error;
      // In a cluster, a node that stayed down over a mistyped flag would soon lose its sandboxes.
      const outcome = await start(home, earlier, timeoutMs).then(
        () => 'It is running again, with its earlier settings.',
        (again: unknown) => `With its earlier settings: ${messageOf(again)}`,
      );
      throw failure('start-failed', `${error.message}\n${outcome}`);
    }
  });
}

async function start(home: string, config: NodeConfig, timeoutMs: number): Promise<NodeFile> {
  const child = spawnDaemon(home, config);
  const alive = (): boolean => child.exitCode === null && child.signalCode === null;
  const started = await untilServing(home, alive, timeoutMs);
  if (started) return started;

  const paths = homePaths(home);
  const printed = readFileSync(paths.stderr, 'utf8').trim().slice(-4000);
  const cause = printed || `Its process ended with ${child.signalCode ?? `code ${child.exitCode}`}.`;
  throw failure('start-failed', `The node did not start. ${cause}\nIts log is ${paths.log}.`);
}

function spawnDaemon(home: string, config: NodeConfig): ChildProcess {
  const stderr = openSync(homePaths(home).stderr, 'w', 0o600);
  const main = fileURLToPath(new URL('./main.js', import.meta.url));
  // Replay allocates fast from the first moment, and the young generation would take seconds to grow to its size.
  const child = spawn(process.execPath, ['--min-semi-space-size=16', main, home], {
    cwd: '/',
    detached: true,
    stdio: ['pipe', stderr, stderr],
  });
  closeSync(stderr);
  // A daemon that dies before it reads this is reported by its exit.
  child.stdin?.on('error', () => {}).end(JSON.stringify(config));
  child.unref();
  return child;
}

async function endDaemon(home: string): Promise<void> {
  signalDaemon(home, 'SIGTERM');
  for (let waitedMs = 0; daemonPid(home) !== null; waitedMs += 50) {
    if (waitedMs >= 5000) signalDaemon(home, 'SIGKILL');
    await sleep(50);
  }
}

/** Null if the daemon dies first. */
async function untilServing(home: string, alive: () => boolean, timeoutMs: number): Promise<NodeFile | null> {
  const deadlineMs = performance.now() + timeoutMs;
  while (alive()) {
    const health = await localHealth(home);
    if (health?.status === 'ok' && health.report?.state !== 'recovering') return localNode(home);
    if (performance.now() > deadlineMs) {
      const state = health?.status === 'ok' ? 'recovering' : (health?.status ?? 'not answering');
      throw failure(
        'unavailable',
        `The daemon is alive, but after ${timeoutMs / 1000} s it does not serve (${state}). See ` +
          `${homePaths(home).log}. "rollbox up --restart" replaces it and keeps its sandboxes.`,
      );
    }
    await sleep(50);
  }
  return null;
}
