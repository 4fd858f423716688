// The private server's process. It is known by its command line and its owner, never by a pid file, which can
// outlive it and then name a stranger.
import { execFile, spawn, type ChildProcess } from 'node:child_process';
import { closeSync, existsSync, openSync, readFileSync, readdirSync, renameSync, statSync } from 'node:fs';
import { delimiter, join, resolve } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { promisify } from 'node:util';
import { failure } from '../../actors/protocol/errors.js';
import { CONFIG_FILE, LOG_FILE } from './settings.js';
import { natsHashOf } from './users.js';

const run = promisify(execFile);
const LOCK_FILE = 'nats.lock';
/** How a launch ends while another server holds the folder. */
export const LOCKED_EXIT_CODE = 75;
const STOP_WAIT_MS = 20_000;

/** Debian installs it in /usr/sbin, which is not on every PATH. */
export function findServerProgram(): string | null {
  const folders = [
    ...(process.env.PATH ?? '').split(delimiter).filter(Boolean),
    '/usr/local/sbin',
    '/usr/sbin',
  ];
  return folders.map((folder) => resolve(folder, 'nats-server')).find((path) => existsSync(path)) ?? null;
}

export async function versionOf(program: string): Promise<string> {
  const { stdout } = await run(program, ['--version']);
  return /\d+\.\d+\.\d+/.exec(stdout)?.[0] ?? stdout.trim();
}

/** None for a process that is gone, or another user's. */
function argumentsOf(pid: number): string[] {
  try {
    if (statSync(`/proc/${pid}`).uid !== process.geteuid?.()) return [];
    return readFileSync(`/proc/${pid}/cmdline`, 'utf8').split('\0').slice(1, -1);
  } catch {
    return [];
  }
}

export function isServer(pid: number, folder: string): boolean {
  const [flag, path, next = '--auth'] = argumentsOf(pid);
  return flag === '--config' && path === join(folder, CONFIG_FILE) && next === '--auth';
}

/** A server that an earlier release started has its token in its configuration, and can take no users. */
export function takesUsers(pid: number): boolean {
  return argumentsOf(pid).includes('--auth');
}

export function findServer(folder: string): number | null {
  const pids = readdirSync('/proc').map(Number).filter(Number.isInteger);
  return pids.find((pid) => isServer(pid, folder)) ?? null;
}

/** The server holds a lock on its folder for life: it opens the store before the port, and two would ruin it. */
export function launch(program: string, folder: string, token: string): ChildProcess {
  const logPath = join(folder, LOG_FILE);
  if (existsSync(logPath)) renameSync(logPath, `${logPath}.before`);
  const log = openSync(logPath, 'a', 0o600);
  try {
    const lock = ['--nonblock', '--no-fork', '--conflict-exit-code', String(LOCKED_EXIT_CODE), LOCK_FILE];
    const flags = ['--config', join(folder, CONFIG_FILE), '--auth', natsHashOf(token)];
    const child = spawn('flock', [...lock, program, ...flags], {
      cwd: folder,
      detached: true,
      stdio: ['ignore', log, log],
      env: { PATH: `${process.env.PATH ?? ''}:/usr/bin:/bin` },
    });
    child.unref();
    return child;
  } finally {
    closeSync(log);
  }
}

/** Resolves once the server has let go of its files and its port. */
export async function terminate(pid: number, folder: string): Promise<void> {
  // On SIGINT every version shuts JetStream down in order.
  for (const signal of ['SIGINT', 'SIGCONT', 'SIGKILL'] as const) {
    try {
      if (isServer(pid, folder)) process.kill(pid, signal);
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== 'ESRCH') throw error;
    }
    const deadlineMs = performance.now() + (signal === 'SIGINT' ? 0 : STOP_WAIT_MS);
    while (isServer(pid, folder) && performance.now() < deadlineMs) await delay(10);
  }
  if (isServer(pid, folder))
    throw failure('internal', `nats-server (pid ${pid}) does not end, even on SIGKILL.`);
  await run('flock', ['--timeout', '10', join(folder, LOCK_FILE), 'true']);
}
