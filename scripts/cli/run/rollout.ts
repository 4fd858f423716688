// One task, run to its result. Run again, this same code replays what the journal has and goes on from there.
import assert from 'node:assert';
import { isDeepStrictEqual } from 'node:util';
import {
  errorFrom,
  failure,
  hasCode,
  RollboxError,
  type ErrorData,
} from '../../../actors/protocol/errors.js';
import type { IfExists } from '../../../actors/protocol/options.js';
import type { Client, Command, Sandbox } from '../../../sdk/index.js';
import { commandRecord, type CommandRecord } from '../command-record.js';
import { playEpisode, type Episode, type Policy } from './policy/episode.js';
import type { QuotaWait } from './quota-wait.js';
import { labelsOf, sandboxName, trialName, type Task, type Trial } from './task-file.js';

export type Status = 'passed' | 'failed' | 'done' | 'error';
type Ran = { readonly command: Command } & CommandRecord;
type ErrorRecord = Omit<ErrorData, 'details'>;

export interface ResultLine {
  readonly name: string;
  /** This and `episode` are there only for a task with a prompt. */
  readonly sample?: number;
  status: Status;
  readonly steps: Ran[];
  verify: Ran | null;
  error: ErrorRecord | null;
  readonly episode?: Episode;
}

export interface Job {
  readonly client: Client;
  readonly name: string;
  readonly fresh: boolean;
  readonly policy: Policy | null;
  readonly quota: QuotaWait;
  readonly warn: (message: string) => void;
}

export interface Rollout {
  readonly result: ResultLine;
  /** Whether it found a sandbox from an earlier run, and what became of that. */
  readonly origin: 'new' | 'resumed' | 'restarted';
}

export function emptyResult({ task: { name }, sample }: Trial): ResultLine {
  const blank: Omit<ResultLine, 'name'> = { status: 'done', steps: [], verify: null, error: null };
  if (sample === null) return { name, ...blank };
  return { name, sample, ...blank, episode: { end: null, messages: [], replies: [] } };
}

export function recordError(result: ResultLine, { code, blame, retryable, message }: ErrorRecord): void {
  result.status = blame === 'workload' ? 'failed' : 'error';
  result.error = { code, blame, retryable, message };
}

/** In the order of their paths, so that the order of keys in the task file cannot make a replay diverge. */
async function writeFiles(box: Sandbox, files: Task['files']): Promise<void> {
  for (const [path, content] of Object.entries(files ?? {}).sort(([a], [b]) => (a < b ? -1 : 1))) {
    await box.files.write(
      path,
      typeof content === 'string' ? content : Buffer.from(content.base64, 'base64'),
    );
  }
}

/** For what fails before the workload has had a move, which is the task's own doing. */
function blameTask(error: unknown): never {
  if (!(error instanceof RollboxError) || error.blame !== 'workload') throw error;
  throw errorFrom({ ...error.toJSON(), blame: 'caller' });
}

async function play(box: Sandbox, task: Task, policy: Policy | null, result: ResultLine): Promise<void> {
  const { timeoutMs, cpuTimeoutMs, prompt, verify } = task;
  const bounds = { timeoutMs, cpuTimeoutMs };
  const shell = async (command: string, mergeStderr?: true): Promise<Ran> => {
    const ran = { command, ...commandRecord(await box.shell(command, { ...bounds, mergeStderr })) };
    result.steps.push(ran);
    return ran;
  };
  await writeFiles(box, task.files).catch(blameTask);
  if (prompt == null) {
    for (const command of task.steps ?? []) await shell(command);
  } else {
    assert(policy && result.episode, 'a task with a prompt runs only with a model');
    for (const [index, command] of (task.steps ?? []).entries()) {
      const { ok, exitCode, outcome } = await shell(command).catch(blameTask);
      const end = exitCode === null ? outcome : `exit code ${exitCode}`;
      if (!ok)
        throw failure('invalid', `Set-up step ${index + 1} failed (${end}), so the model was not asked.`);
    }
    const run = (command: string): Promise<Ran> => shell(command, true);
    await playEpisode(policy, { box, task: task.name, prompt, run }, result.episode);
  }
  if (verify == null) return;
  // Nothing that the steps started may see the verifier's files, or tamper with its run.
  await box.killProcesses();
  await writeFiles(box, task.verifyFiles);
  result.verify = { command: verify, ...commandRecord(await box.exec(verify, bounds)) };
  result.status = result.verify.ok ? 'passed' : 'failed';
}

async function attempt(job: Job, trial: Trial, ifExists: IfExists): Promise<[ResultLine, Sandbox | null]> {
  const { task } = trial;
  const { name, labels, timeoutMs, cpuTimeoutMs, files, steps, prompt, verifyFiles, verify, ...options } =
    task;
  const result = emptyResult(trial);
  let box: Sandbox | null = null;
  try {
    box = await job.quota.admit(() =>
      job.client.sandbox({
        ...options,
        name: sandboxName(job.name, trialName(trial)),
        labels: labelsOf(task, job.name),
        ifExists,
      }),
    );
    await play(box, task, job.policy, result);
  } catch (error) {
    if (!(error instanceof RollboxError)) throw error;
    recordError(result, error);
  }
  return [result, box];
}

/** Stops the sandbox and annotates it with the result. On a replay that records nothing. */
async function conclude(job: Job, box: Sandbox, result: ResultLine): Promise<void> {
  // Such a sandbox is another worker's, or holds another task's trajectory, or can still be resumed.
  if (result.error?.retryable || ['superseded', 'diverged'].includes(result.error?.code ?? '')) return;
  try {
    // Were this worker to die right after the stop, a refusal would be forgotten.
    if (result.error?.blame === 'workload')
      await job.client.annotate(box.name, { status: result.status, error: result.error });
    const { annotations } = await box.stop();
    // A refusal is no step, so on a replay only the annotation knows why we stopped the sandbox early.
    const earlier = annotations.error as ErrorRecord | null | undefined;
    if (result.error?.code === 'stopped' && earlier?.code) recordError(result, earlier);
    const values = { status: result.status, error: result.error };
    const known = { status: annotations.status, error: earlier };
    if (!isDeepStrictEqual(values, known)) await job.client.annotate(box.name, values);
  } catch (error) {
    if (!(error instanceof RollboxError)) throw error;
    if (hasCode(error, 'superseded')) return;
    job.warn(`${box.name} has its result, but was not stopped and annotated: ${error.message}`);
  }
}

export async function runRollout(job: Job, trial: Trial): Promise<Rollout> {
  let [result, box] = await attempt(job, trial, job.fresh ? 'restart' : (trial.task.ifExists ?? 'resume'));
  let origin: Rollout['origin'] = box?.resumed ? 'resumed' : 'new';
  // A sandbox that this run made and lost is reported. One that could not be opened has run nothing of ours.
  if (result.error?.blame === 'platform' && !result.error.retryable && (box?.resumed ?? true)) {
    if (box) job.quota.release();
    [result, box] = await attempt(job, trial, 'restart');
    origin = 'restarted';
  }
  if (box) await conclude(job, box, result).finally(() => job.quota.release());
  return { result, origin };
}
