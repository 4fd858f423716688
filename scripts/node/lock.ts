// Locks in the home, and the process that holds the daemon's.
import { spawnSync } from 'node:child_process';
import { closeSync, existsSync, ftruncateSync, mkdirSync, openSync, readFileSync, writeSync } from 'node:fs';
import { dirname } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { failure } from '../../actors/protocol/errors.js';
import { homePaths } from './home-files.js';

const BUSY_EXIT_CODE = 75;

/**
 * Returns a descriptor that holds the lock until it is closed or this process dies, or null if another has it.
 *
 * Node cannot call flock(2), so flock(1) calls it on our open file, to which the lock then belongs. Node opens
 * files close-on-exec, so no later child keeps the lock alive.
 */
export function tryLock(path: string): number | null {
  mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
  const descriptor = openSync(path, 'a', 0o600);
  const flock = spawnSync('flock', ['--nonblock', '--conflict-exit-code', `${BUSY_EXIT_CODE}`, '3'], {
    stdio: ['ignore', 'ignore', 'pipe', descriptor],
  });
  if (flock.status === 0) return descriptor;
  closeSync(descriptor);
  if (flock.status === BUSY_EXIT_CODE) return null;
  const cause = flock.error?.message ?? flock.stderr.toString().trim();
  throw failure(
    'unsupported',
    `Cannot lock ${path}: ${cause}. A node needs flock (util-linux), and a home on a local file system.`,
  );
}

/** Null if the lock is still taken after `waitMs`. */
export async function lock(path: string, waitMs: number): Promise<number | null> {
  const deadlineMs = performance.now() + waitMs;
  for (;;) {
    const descriptor = tryLock(path);
    if (descriptor !== null || performance.now() > deadlineMs) return descriptor;
    await sleep(200);
  }
}

/** Tells a process from every other that has had its id. Null once it has ended. */
export function processMark(pid: number): string | null {
  let stat: string;
  try {
    stat = readFileSync(`/proc/${pid}/stat`, 'utf8');
  } catch (error) {
    if (['ENOENT', 'ESRCH'].includes((error as NodeJS.ErrnoException).code ?? '')) return null;
    throw error;
  }
  // The name, in brackets, may hold spaces. The state and the start time are fields 3 and 22.
  const fields = stat.slice(stat.lastIndexOf(')') + 2).split(' ');
  if (fields[0] === 'Z' || fields[0] === 'X') return null;
  return `${pid} ${fields[19]} ${readFileSync('/proc/sys/kernel/random/boot_id', 'utf8').trim()}`;
}

/** Makes this process the home's daemon for as long as it lives. */
export async function lockHome(home: string): Promise<void> {
  // A daemon that was just killed has the lock until its last thread is gone.
  const descriptor = await lock(homePaths(home).daemonLock, daemonPid(home) === null ? 30_000 : 0);
  if (descriptor === null) {
    throw failure(
      'already-exists',
      `Another node (process ${daemonPid(home) ?? 'unknown'}) is using ${home}. ` +
        'Stop it with "rollbox down", or set ROLLBOX_HOME to another folder.',
    );
  }
  ftruncateSync(descriptor);
  writeSync(descriptor, processMark(process.pid) ?? '');
}

/** The home's daemon, if it is alive. It may be starting, or hung. */
export function daemonPid(home: string): number | null {
  const path = homePaths(home).daemonLock;
  const mark = existsSync(path) ? readFileSync(path, 'utf8') : '';
  const pid = parseInt(mark, 10);
  return pid > 0 && processMark(pid) === mark ? pid : null;
}

/** No harm if there is no daemon. */
export function signalDaemon(home: string, signal: NodeJS.Signals): void {
  const pid = daemonPid(home);
  try {
    if (pid !== null) process.kill(pid, signal);
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== 'ESRCH') throw error;
  }
}
