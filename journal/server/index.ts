// The private nats-server of a node that was given no other.
import { once } from 'node:events';
import { existsSync, mkdirSync, readFileSync, realpathSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import type { Logger } from '../../actors/ports/world.js';
import { failure } from '../../actors/protocol/errors.js';
import { drawPort, greets, parseListen, urlOf } from './address.js';
import {
  LOCKED_EXIT_CODE,
  findServer,
  findServerProgram,
  isServer,
  launch,
  takesUsers,
  terminate,
  versionOf,
} from './process.js';
import {
  LOG_FILE,
  USERS_FILE,
  freshSettings,
  readSettings,
  writeConfig,
  writeSettings,
  type ServerSettings,
} from './settings.js';

export interface ServerOptions {
  readonly folder: string;
  /** HOST, HOST:PORT or :PORT. Without it, loopback. A running server that listens elsewhere is restarted. */
  readonly listen?: string;
  /** The nats-server to run. By default, the system's. */
  readonly program?: string;
  readonly logger: Logger;
}

export interface PrivateServer {
  /** How this machine reaches it. */
  readonly url: string;
  readonly token: string;
  readonly pid: number;
}

/** Recovering a large store after a crash takes a while. */
const READY_WAIT_MS = 300_000;
const LAUNCHES_MAX = 30;
const WATCH_MS = 100;
const RETRY_MS = 2000;

let turns: Promise<unknown> = Promise.resolve();

/** Starts and stops take turns, so that a stop is never overtaken by a restart that began before it. */
function inTurn<T>(work: () => Promise<T>): Promise<T> {
  const result = turns.then(work);
  turns = result.catch(() => {});
  return result;
}

/** True once the server greets, false if it ends first. */
async function comesUp(folder: string, settings: ServerSettings, alive: () => boolean): Promise<boolean> {
  const deadlineMs = performance.now() + READY_WAIT_MS;
  for (; alive(); await delay(10)) {
    if (await greets(settings, settings.name)) return alive();
    if (performance.now() > deadlineMs) {
      throw failure('unavailable', `nats-server runs but does not answer. See ${join(folder, LOG_FILE)}.`);
    }
  }
  return false;
}

async function start(
  folder: string,
  settings: ServerSettings,
  options: ServerOptions,
): Promise<number | 'locked' | 'port-taken'> {
  const program = options.program ?? findServerProgram();
  if (!program)
    throw failure('unsupported', 'nats-server is not installed. Run: apt-get install nats-server');
  const version = await versionOf(program);
  writeSettings(folder, settings);
  writeConfig(folder, settings, version);
  const child = launch(program, folder, settings.token);
  await once(child, 'spawn');
  if (await comesUp(folder, settings, () => child.exitCode === null && child.signalCode === null)) {
    options.logger.info({ serverPid: child.pid, version, url: urlOf(settings) }, 'started nats-server');
    return child.pid!;
  }
  if (child.exitCode === LOCKED_EXIT_CODE) return 'locked';
  const logPath = join(folder, LOG_FILE);
  const log = readFileSync(logPath, 'utf8').trim();
  if (log.includes('address already in use')) return 'port-taken';
  throw failure(
    'unavailable',
    `nats-server ended as it started: ${log.split('\n').at(-1)} (see ${logPath}).`,
  );
}

async function ensure(options: ServerOptions): Promise<PrivateServer> {
  const { host, port } = parseListen(options.listen);
  mkdirSync(options.folder, { recursive: true, mode: 0o700 });
  const folder = realpathSync(options.folder);
  const saved = readSettings(folder);
  const before = saved ?? freshSettings(folder);
  const settings = { ...before, host, port: port ?? before.port };
  const serving = (pid: number): PrivateServer => {
    if (!settings.portKnown) writeSettings(folder, { ...settings, portKnown: true });
    return { url: urlOf(settings), token: settings.token, pid };
  };

  for (let launches = 0; launches < LAUNCHES_MAX; launches++) {
    const running = findServer(folder);
    if (running !== null) {
      if (saved?.host !== host || saved.port !== settings.port || !takesUsers(running))
        await terminate(running, folder);
      else if (await comesUp(folder, settings, () => isServer(running, folder))) return serving(running);
    }
    const outcome = await start(folder, settings, options).catch((error: unknown) => {
      writeSettings(folder, before);
      throw error;
    });
    if (typeof outcome === 'number') return serving(outcome);
    // A server that was just killed holds its lock a moment longer than its name.
    if (outcome === 'locked') await delay(20 * (launches + 1));
    else if (port === null && !settings.portKnown) settings.port = drawPort();
    else {
      writeSettings(folder, before);
      throw failure(
        'unavailable',
        `Port ${settings.port} on ${host} is taken, and nats-server needs it. Free it, or listen on another HOST:PORT.`,
      );
    }
  }
  throw failure(
    'unavailable',
    `Could not start nats-server: another process holds ${folder}, or no port is free.`,
  );
}

/** Starts the server unless it runs, and resolves when it answers. It outlives this process. */
export function ensureServer(options: ServerOptions): Promise<PrivateServer> {
  return inTurn(() => ensure(options));
}

/** Restarts the server whenever it dies, until the returned function is called. */
export function superviseServer(options: ServerOptions): () => void {
  const folder = realpathSync(options.folder);
  let pid = findServer(folder);
  let stopped = false;
  let timer = setTimeout(watch, WATCH_MS);

  async function watch(): Promise<void> {
    let waitMs = WATCH_MS;
    if (pid === null || !isServer(pid, folder)) {
      try {
        await inTurn(async () => {
          if (stopped) return;
          options.logger.warn({ serverPid: pid }, 'nats-server is gone: starting it again');
          ({ pid } = await ensure(options));
        });
      } catch (error) {
        options.logger.error({ err: error }, 'could not restart nats-server');
        waitMs = RETRY_MS;
      }
    }
    if (!stopped) timer = setTimeout(watch, waitMs);
  }

  return () => {
    stopped = true;
    clearTimeout(timer);
  };
}

/** The pid of the folder's server, if it runs. */
export function serverPid(folder: string): number | null {
  return existsSync(folder) ? findServer(realpathSync(folder)) : null;
}

/** What a gate needs to keep the users of the folder's server. */
export function usersOf(folder: string): { usersFile: string; reload: () => void } {
  return {
    usersFile: join(folder, USERS_FILE),
    reload() {
      const pid = serverPid(folder);
      if (pid !== null) process.kill(pid, 'SIGHUP');
    },
  };
}

/** Resolves when the server is gone. No harm if there is none. End its supervision first. */
export function stopServer(folder: string): Promise<void> {
  return inTurn(async () => {
    const pid = serverPid(folder);
    if (pid !== null) await terminate(pid, realpathSync(folder));
  });
}
