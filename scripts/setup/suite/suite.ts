// Runs each job once, three at a time, and reports.
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import pLimit from 'p-limit';
import { runJob } from './job.js';
import type { Outcome } from './outcomes.js';
import { isLong, type Job } from './plan.js';

/** Many files mostly wait, for a lease or a time limit, so three keep two cores busy. */
const AT_ONCE = 3;
const FILE_LIMIT_MS = 15 * 60_000;
const LONG_FILE_LIMIT_MS = 60 * 60_000;
/** For files that were never timed here: these checks are slow, and these folders hold the slow files. */
const GUESSED_SECONDS: Readonly<Record<string, number>> = {
  sim: 60,
  eslint: 50,
  prettier: 30,
  tsc: 30,
  scripts: 40,
  backends: 20,
  sdk: 10,
};

export interface SuiteOptions {
  readonly limitMs?: number;
  readonly print?: (line: string) => void;
}

function readTimes(path: string): Record<string, number> {
  try {
    return { ...(JSON.parse(readFileSync(path, 'utf8')) as Record<string, number>) };
  } catch {
    return {};
  }
}

function tally(outcomes: readonly Outcome[]): string {
  const count = (status: Outcome['status']): number =>
    outcomes.filter((each) => each.status === status).length;
  const skipped = count('skipped') > 0 ? `, ${count('skipped')} skipped` : '';
  return `${count('passed')} passed, ${count('failed')} failed${skipped}`;
}

const isFailure = ({ status }: Outcome): boolean => status === 'failed';

function explain({ status, name, detail }: Outcome): string {
  return status === 'skipped'
    ? `  skipped: ${name}: ${detail}`
    : `  FAILED: ${name}\n${detail.replace(/^/gm, '    ')}`;
}

/** Gives the exit code. The last line printed is the tally. */
export async function runSuite(
  root: string,
  jobs: readonly Job[],
  options: SuiteOptions = {},
): Promise<number> {
  const { print = console.log } = options;
  const timesPath = join(root, '.cache/test-seconds.json');
  const seconds = readTimes(timesPath);
  const expected = ({ name }: Job): number => seconds[name] ?? GUESSED_SECONDS[name.split('/')[0]!] ?? 1;

  const stop = new AbortController();
  const interrupt = (): void => stop.abort();
  process.on('SIGINT', interrupt).on('SIGTERM', interrupt);

  async function run(job: Job): Promise<Outcome[]> {
    if (stop.signal.aborted) return [{ status: 'skipped', name: job.name, detail: 'interrupted' }];
    const startedMs = performance.now();
    const limitMs = options.limitMs ?? (isLong(job) ? LONG_FILE_LIMIT_MS : FILE_LIMIT_MS);
    const outcomes = await runJob(job, { root, limitMs, signal: stop.signal });
    const took = (seconds[job.name] = (performance.now() - startedMs) / 1000);
    const verdict = outcomes.some(isFailure) ? 'FAIL' : 'ok  ';
    print(`${verdict} ${took.toFixed(1).padStart(6)} s  ${job.name} (${tally(outcomes)})`);
    for (const outcome of outcomes) if (outcome.status !== 'passed') print(explain(outcome));
    return outcomes;
  }

  const startedMs = performance.now();
  const slowestFirst = jobs.toSorted((a, b) => expected(b) - expected(a));
  const outcomes = (await pLimit(AT_ONCE).map(slowestFirst, run)).flat();
  process.off('SIGINT', interrupt).off('SIGTERM', interrupt);
  writeFileSync(timesPath, JSON.stringify(seconds));

  const failures = outcomes.filter(isFailure);
  if (failures.length > 0) print(`\nFailures:\n${failures.map(explain).join('\n\n')}`);
  print(`\nThe tests took ${Math.round((performance.now() - startedMs) / 1000)} s.`);
  print(tally(outcomes));
  return failures.length > 0 || stop.signal.aborted ? 1 : 0;
}
