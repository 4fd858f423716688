import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, mkdirSync, openSync, readFileSync } from 'node:fs';
import { dirname, join, relative } from 'node:path';
import { outcomesOf, type Outcome } from './outcomes.js';
import type { Job } from './plan.js';

/** After a signal, a test gets this long to take its servers down. */
const CLEAN_UP_MS = 15_000;
const TAIL_LINES = 60;

export interface JobOptions {
  readonly root: string;
  readonly limitMs: number;
  readonly signal: AbortSignal;
}

/** Nothing of the user's own node, or of tap's loader, reaches a test. */
export function testEnvironment(env: NodeJS.ProcessEnv): NodeJS.ProcessEnv {
  const kept = Object.entries(env).filter(
    ([name]) => !/^(NODE_OPTIONS$|TAP(_|$)|ROLLBOX_(?!(STORE|ACCELERATOR)$))/.test(name),
  );
  return { ...Object.fromEntries(kept), TAP_TIMEOUT: '0' };
}

function signalGroup(pid: number, signal: NodeJS.Signals): void {
  try {
    process.kill(-pid, signal);
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== 'ESRCH') throw error;
  }
}

/** Gives what was wrong with how it ended, or null. Output goes to files: a stray daemon would hold a pipe open. */
async function execute(
  job: Job,
  logs: readonly string[],
  { root, limitMs, signal }: JobOptions,
): Promise<string | null> {
  const files = logs.map((path) => openSync(path, 'w'));
  const env = testEnvironment(process.env);
  const child = spawn(job.program ?? process.execPath, job.args, {
    cwd: join(root, job.folder ?? ''),
    env,
    detached: true,
    stdio: ['ignore', ...files],
  });
  files.forEach((file) => closeSync(file));

  let cutShort: string | null = null;
  let unstarted: string | null = null;
  const timers = [setTimeout(() => end(`did not end in ${limitMs / 1000} s`), limitMs)];
  const interrupt = (): void => end('was interrupted');
  function end(why: string): void {
    cutShort ??= why;
    signalGroup(child.pid!, 'SIGTERM');
    timers.push(setTimeout(() => signalGroup(child.pid!, 'SIGKILL'), CLEAN_UP_MS));
  }
  signal.addEventListener('abort', interrupt);
  const [code, killedBy] = (await once(child, 'exit').catch((error: Error) => {
    unstarted = `could not be started (${error.message})`;
    return [];
  })) as [number | null, string | null];
  signal.removeEventListener('abort', interrupt);
  timers.forEach(clearTimeout);
  if (unstarted) return unstarted;
  if (cutShort) signalGroup(child.pid!, 'SIGKILL');
  return cutShort ?? (killedBy ? `was killed by ${killedBy}` : code === 0 ? null : `exited with ${code}`);
}

const tail = (text: string): string => text.trimEnd().split('\n').slice(-TAIL_LINES).join('\n');

export async function runJob(job: Job, options: JobOptions): Promise<Outcome[]> {
  const logs = ['out', 'err'].map((stream) =>
    join(options.root, '.cache/test-logs', `${job.name}.${stream}`),
  );
  mkdirSync(dirname(logs[0]!), { recursive: true });
  const trouble = await execute(job, logs, options);
  const [stdout = '', stderr = ''] = logs.map((path) => readFileSync(path, 'utf8'));
  if (job.kind === 'check') {
    const detail = trouble ? `It ${trouble}.\n${stdout}${stderr}`.trimEnd() : '';
    return [{ status: trouble ? 'failed' : 'passed', name: job.name, detail }];
  }

  const outcomes = outcomesOf(job.name, stdout, trouble);
  const last = outcomes.findLast(({ status }) => status === 'failed');
  const evidence = [
    last?.name === job.name && stdout && `The end of its output:\n${tail(stdout)}`,
    stderr && `The end of the file's stderr:\n${tail(stderr)}`,
    `All of its output is in ${relative(options.root, logs[0]!)}.`,
  ].filter(Boolean);
  return outcomes.map((each) =>
    each === last ? { ...each, detail: [each.detail, ...evidence].join('\n') } : each,
  );
}
