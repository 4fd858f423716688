// Runs the host's own programs. Forking a large Node process is slow, so none of this is on a sandbox's path.
import { spawn } from 'node:child_process';
import { mkdir } from 'node:fs/promises';
import { dirname } from 'node:path';

const COMPLAINT_CHARS = 4000;

/** Root's PATH under cron or sudo may lack the system folders. */
export const TOOL_PATH = [process.env.PATH, '/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin']
  .filter(Boolean)
  .join(':');

export function isErrno(error: unknown, ...codes: string[]): boolean {
  return error instanceof Error && codes.includes((error as NodeJS.ErrnoException).code ?? '');
}

/** What `work` gives, or null if its file or process does not exist. */
export async function unlessMissing<T>(work: Promise<T>): Promise<T | null> {
  try {
    return await work;
  } catch (error) {
    // A cgroup that is being removed answers ENODEV, and a process that is ending ESRCH.
    if (isErrno(error, 'ENOENT', 'ENODEV', 'ESRCH')) return null;
    throw error;
  }
}

function notStarted(program: string, error: Error): Error {
  if (!isErrno(error, 'ENOENT')) return error;
  return new Error(`${program} is not installed. "rollbox doctor" names the packages that are missing.`);
}

/** Gives the program's stdout. A failure carries the end of its stderr. */
export function runTool(
  program: string,
  args: readonly string[],
  onStderr: (text: string) => void = () => {},
): Promise<string> {
  return new Promise((resolve, reject) => {
    const child = spawn(program, args, {
      stdio: ['ignore', 'pipe', 'pipe'],
      env: { ...process.env, PATH: TOOL_PATH, LC_ALL: 'C' },
    });
    let output = '';
    let complaint = '';
    child.stdout.setEncoding('utf8').on('data', (text: string) => (output += text));
    child.stderr.setEncoding('utf8').on('data', (text: string) => {
      complaint = (complaint + text).slice(-COMPLAINT_CHARS);
      onStderr(text);
    });
    child.on('error', (error) => reject(notStarted(program, error)));
    child.on('close', (code, signal) => {
      if (code === 0) resolve(output);
      else reject(new Error(`${program} failed (${signal ?? `exit ${code}`}): ${complaint.trim()}`));
    });
  });
}

/** Does `work` while no other process holds the lock at `path`. A process that dies lets go of it. */
export async function withLock<T>(path: string, work: () => Promise<T>): Promise<T> {
  await mkdir(dirname(path), { recursive: true });
  // Node has no flock(2). This child holds the lock until its stdin closes.
  const holder = spawn('flock', [path, 'sh', '-c', 'echo held; read line'], { env: { PATH: TOOL_PATH } });
  const ended = new Promise((resolve) => holder.on('close', resolve));
  await new Promise((resolve, reject) => {
    holder.stdout.once('data', resolve);
    holder.on('error', (error) => reject(notStarted('flock', error)));
    holder.on('close', () => reject(new Error(`Cannot lock ${path}. Is its folder writable?`)));
  });
  try {
    return await work();
  } finally {
    holder.stdin.destroy();
    await ended;
  }
}
