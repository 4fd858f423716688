// `rollbox run`.
import { createReadStream, fstatSync, statSync, type Stats } from 'node:fs';
import { parse } from 'node:path';
import { SingleBar } from 'cli-progress';
import pLimit from 'p-limit';
import { check } from '../../../actors/protocol/check.js';
import { failure, messageOf } from '../../../actors/protocol/errors.js';
import * as field from '../../../actors/protocol/fields.js';
import { EXIT, signalExitCode } from '../exit-codes.js';
import { counted, print, printJson, say } from '../print.js';
import { preparePolicy, type PolicyFlags } from './policy/flags.js';
import { PassRates } from './policy/pass-rates.js';
import { ResultsFile } from './results-file.js';
import { QuotaWait } from './quota-wait.js';
import { emptyResult, recordError, runRollout, type Job, type ResultLine, type Rollout } from './rollout.js';
import { parseTasks, trialName, trialsOf, type Trial } from './task-file.js';

interface RunFlags extends PolicyFlags {
  readonly job?: string;
  readonly out?: string;
  readonly concurrency?: number;
  readonly timeout?: number;
  readonly cpuTimeout?: number;
  readonly fresh?: boolean;
  readonly check?: boolean;
  readonly json?: boolean;
}

/** Below the longest string that Node can hold. */
const TASK_FILE_MB_MAX = 500;
const ERRORS_SHOWN = 5;
const NAMES_SHOWN = 3;
const REPORT_MS = 30_000;

type Tally = Record<ResultLine['status'] | Exclude<Rollout['origin'], 'new'>, number>;

async function readInput(path: string): Promise<{ bytes: Buffer; stats: Stats }> {
  try {
    const stats = path === '-' ? fstatSync(0) : statSync(path);
    const chunks: Buffer[] = [];
    let sizeBytes = 0;
    for await (const chunk of path === '-' ? process.stdin : createReadStream(path)) {
      sizeBytes += (chunk as Buffer).length;
      if (Math.max(sizeBytes, stats.size) > TASK_FILE_MB_MAX * 2 ** 20) {
        throw new Error(`it is over ${TASK_FILE_MB_MAX} MiB. Split it, and run the parts under one --job`);
      }
      chunks.push(chunk as Buffer);
    }
    return { bytes: Buffer.concat(chunks), stats };
  } catch (error) {
    throw failure('invalid', `Cannot read the task file ${path}: ${messageOf(error)}.`);
  }
}

async function runAll(
  job: Job,
  trials: Trial[],
  concurrency: number,
  record: (index: number, result: ResultLine) => void,
): Promise<Tally> {
  const tally: Tally = { passed: 0, failed: 0, done: 0, error: 0, resumed: 0, restarted: 0 };
  const errors: string[] = [];
  const bar = new SingleBar({
    format:
      '{bar} {value}/{total}  {passed} passed, {failed} failed, {done} done, {error} errors  {duration_formatted}',
    barsize: 24,
    clearOnComplete: true,
    linewrap: true,
  });
  // The SDK has waited long for a node by the time it says this. The tasks behind need not each wait again.
  let outage: ResultLine['error'] = null;
  const skip = (trial: Trial, error: NonNullable<ResultLine['error']>): Rollout => {
    const result = emptyResult(trial);
    recordError(result, error);
    return { result, origin: 'new' };
  };

  const running = new Set<string>();
  let finished = 0;
  // Without a terminal there is no bar, and one endless command would look like a hang.
  const reporter = setInterval(() => {
    const some = [...running].slice(0, NAMES_SHOWN).map((name) => JSON.stringify(name));
    if (running.size > some.length) some.push(`and ${running.size - some.length} more`);
    if (!process.stderr.isTTY)
      say(`${finished} of ${trials.length} have ended. Running: ${some.join(', ')}.`);
  }, REPORT_MS);

  bar.start(trials.length, 0, tally);
  try {
    await pLimit(concurrency).map(trials, async (trial, index) => {
      const name = trialName(trial);
      running.add(name);
      const obstacle = outage ?? (trial.sample === null ? null : job.policy?.server.givenUp);
      const { result, origin } = obstacle ? skip(trial, obstacle) : await runRollout(job, trial);
      if (result.error?.code === 'unavailable') outage = result.error;
      running.delete(name);
      finished++;
      record(index, result);
      tally[result.status]++;
      if (origin !== 'new') tally[origin]++;
      const isShared = result.error?.message === job.policy?.server.givenUp?.message;
      if (result.status === 'error' && !isShared && errors.length < ERRORS_SHOWN) {
        errors.push(`${JSON.stringify(name)}: ${result.error?.code}: ${result.error?.message}`);
      }
      bar.increment(tally);
    });
  } finally {
    clearInterval(reporter);
    bar.stop();
  }
  for (const error of errors) say(error);
  const givenUp = job.policy?.server.givenUp;
  // A wrong flag or key must not replace an earlier run's results with errors.
  if (givenUp?.blame === 'caller') throw givenUp;
  if (givenUp) say(`${givenUp.code}: ${givenUp.message}`);
  return tally;
}

function summary(job: string, total: string, tally: Tally): string {
  const { passed, failed, done, error, resumed, restarted } = tally;
  return [
    `Job ${job}: ${total}, ${passed} passed, ${failed} failed, ${done} done, ${counted(error, 'error')}.`,
    resumed > 0 && `${resumed} resumed or replayed from an earlier run (--fresh runs them anew).`,
    restarted > 0 && `${restarted} restarted after a platform error.`,
    error > 0 &&
      'An error is no score. The same command again resumes the rollouts that can go on, and restarts those that the platform lost.',
  ]
    .filter(Boolean)
    .join('\n');
}

export async function run(path: string, flags: RunFlags): Promise<void> {
  const out = flags.out === undefined || ['-', '/dev/stdout'].includes(flags.out) ? null : flags.out;
  if (flags.json && out === null && !flags.check) {
    throw failure('invalid', 'The results and --json would both go to stdout. Add --out FILE.');
  }
  const openPolicy = preparePolicy(flags);
  const { bytes, stats } = await readInput(path);
  if (flags.job === undefined && (path === '-' || !stats.isFile()) && !flags.check) {
    throw failure('invalid', 'Tasks from a pipe have no file name to call their job by. Add --job NAME.');
  }
  const name = check(field.name, flags.job ?? parse(path).name, '--job');
  const label = path === '-' ? 'stdin' : path;
  const timeoutMs = check(field.durationMs.optional(), flags.timeout, '--timeout in ms');
  const cpuTimeoutMs = check(field.durationMs.optional(), flags.cpuTimeout, '--cpu-timeout in ms');
  const tasks = parseTasks(bytes, label, name).map((task) => ({
    ...task,
    timeoutMs: task.timeoutMs ?? timeoutMs,
    cpuTimeoutMs: task.cpuTimeoutMs ?? cpuTimeoutMs,
  }));
  const trials = trialsOf(tasks, name, flags.samples ?? 1);
  const prompted = tasks.filter(({ prompt }) => prompt != null).map((task) => task.name);
  if (openPolicy && prompted.length === 0) {
    throw failure('invalid', `No task in ${label} has a "prompt", so --model has nothing to do.`);
  }
  if (flags.check) {
    if (flags.json)
      return printJson({ job: name, tasks: tasks.length, names: tasks.map((task) => task.name) });
    return print(`${label} is valid: ${counted(tasks.length, 'task')}.`);
  }

  if (!openPolicy && prompted.length > 0) {
    throw failure('invalid', `The task ${JSON.stringify(prompted[0])} has a "prompt". Add --model URL.`);
  }
  const results = new ResultsFile(out, stats);
  const policy = (await openPolicy?.()) ?? null;
  const rates = new PassRates(prompted);
  for (const signal of ['SIGINT', 'SIGTERM']) {
    process.on(signal, () => {
      say(`\nInterrupted. Run it again${flags.fresh ? ', without --fresh,' : ''} to resume job ${name}.`);
      process.exit(signalExitCode(signal));
    });
  }
  const { withWorker } = await import('../connection.js');
  const tally = await withWorker(async (client) => {
    const cores = async (): Promise<number> =>
      (await client.status()).nodes.reduce((sum, node) => sum + node.cpus, 0);
    const concurrency = flags.concurrency ?? Math.max(2, Math.ceil(2 * (await cores())));
    const job = { client, name, fresh: flags.fresh ?? false, policy, quota: new QuotaWait(say), warn: say };
    return runAll(job, trials, concurrency, (index, result) => {
      results.put(index, result);
      rates.add(result.name, result.status);
    });
  });
  await results.finish();

  if (tally.error > 0) process.exitCode = EXIT.failure;
  if (flags.json) {
    const sampled = policy && { rollouts: trials.length, ...rates.toJSON() };
    return printJson({ job: name, tasks: tasks.length, ...tally, out, ...sampled });
  }
  const show = out === null ? say : print;
  const total = counted(tasks.length, 'task');
  if (policy) show(rates.toString());
  show(summary(name, policy ? `${counted(trials.length, 'rollout')} of ${total}` : total, tally));
}
