// Task files: what a line may hold, and the check of a whole file. docs/task-files.md is the reference.
import { z } from 'zod';
import { command } from '../../../actors/protocol/actions.js';
import { problemsOf } from '../../../actors/protocol/check.js';
import { failure } from '../../../actors/protocol/errors.js';
import * as field from '../../../actors/protocol/fields.js';
import { LIMITS } from '../../../actors/protocol/limits.js';
import { ifExists, sandboxOptions } from '../../../actors/protocol/options.js';
import { counted } from '../print.js';
import { readRecords, type Problem } from './json-records.js';
import { likelySpelling } from './spelling.js';

const PROBLEMS_SHOWN = 20;

/** Buffer.from skips what it does not understand, so only text that comes back the same is base64. */
function isBase64(text: string): boolean {
  const bare = text.replace(/\s+/g, '');
  const canonical = Buffer.from(bare, 'base64').toString('base64');
  return bare === canonical || bare === canonical.replace(/==?$/, '');
}

const content = z.union(
  [field.text, z.strictObject({ base64: z.string().refine(isBase64, 'is not valid base64') })],
  'must be text or { "base64": "..." }',
);
const files = z.record(field.path, content, 'must map each path to its content');

const task = z.strictObject({
  name: z.string('is required, as text').pipe(field.name),
  ...sandboxOptions.shape,
  ifExists: ifExists.nullish(),
  labels: field.labels.nullish(),
  secrets: field.secrets.nullish(),
  timeoutMs: field.durationMs.nullish(),
  cpuTimeoutMs: field.durationMs.nullish(),
  files: files.nullish(),
  steps: z.array(field.systemText(LIMITS.commandBytes), 'must be an array of scripts').nullish(),
  prompt: z.string('must be text').pipe(field.text).nullish(),
  verifyFiles: files.nullish(),
  verify: command.nullish(),
});

export type Task = z.infer<typeof task>;
export const TASK_FIELDS = Object.keys(task.shape);

/** What other formats call our fields. */
const ALIASES = new Map([
  ['id', 'name'],
  ['task_id', 'name'],
  ['commands', 'steps'],
  ['command', 'steps'],
  ['test', 'verify'],
  ['instruction', 'prompt'],
  ['problem_statement', 'prompt'],
  ['question', 'prompt'],
]);

/** A "/" in the job is escaped, or job "a/b" with task "c" would be job "a" with task "b/c". */
export function sandboxName(job: string, taskName: string): string {
  return `${job.replace(/[%/]/g, encodeURIComponent)}/${taskName}`;
}

/** One rollout of a task. `sample` counts from 0 in a task that has a prompt, and is null in any other. */
export interface Trial {
  readonly task: Task;
  readonly sample: number | null;
}

export function trialName({ task, sample }: Trial): string {
  return sample === null ? task.name : `${task.name}/${sample}`;
}

export function labelsOf({ name, labels, prompt }: Task, job: string): field.Labels {
  return { ...(prompt != null && { group: sandboxName(job, name) }), ...labels, job };
}

/** In the order of the results. Refuses names that only the samples' numbers make wrong. */
export function trialsOf(tasks: readonly Task[], job: string, samples: number): Trial[] {
  const trials = tasks.flatMap((task): Trial[] =>
    task.prompt == null
      ? [{ task, sample: null }]
      : Array.from({ length: samples }, (_, sample) => ({ task, sample })),
  );
  const plainNames = new Set(tasks.filter(({ prompt }) => prompt == null).map(({ name }) => name));
  for (const trial of trials.filter(({ sample }) => sample !== null)) {
    const name = trialName(trial);
    const problem =
      (plainNames.has(name) && 'is the name of another task') ||
      (sandboxName(job, name).length > LIMITS.nameChars &&
        `is over ${LIMITS.nameChars} characters with the job's`);
    if (problem)
      throw failure('invalid', `The name of the sample ${JSON.stringify(name)} ${problem}. Rename its task.`);
  }
  return trials;
}

function shapeProblems(error: z.ZodError): string[] {
  return error.issues.flatMap((issue) => {
    if (issue.path.length > 0) return problemsOf(new z.ZodError([issue]));
    if (issue.code !== 'unrecognized_keys') return ['a task must be an object with a "name"'];
    return issue.keys.map((key) => {
      const meant = ALIASES.get(key) ?? likelySpelling(key, TASK_FIELDS);
      const advice = meant ? `Did you mean "${meant}"?` : 'Your own data can go in "labels"';
      return `unknown field ${JSON.stringify(key.slice(0, 200))}. ${advice}`;
    });
  });
}

function senseProblems(task: Task, job: string): string[] {
  const { name, labels, files, steps, prompt, verifyFiles, verify } = task;
  const sizeOf = (map: object | null | undefined): number => Object.keys(map ?? {}).length;
  const stepCount = sizeOf(files) + sizeOf(steps) + sizeOf(verifyFiles) + (verify ? 2 : 0);
  const withJob = field.labels.safeParse(labelsOf(task, job));
  return [
    sandboxName(job, name).length > LIMITS.nameChars &&
      `"name": with the job's, it must be at most ${LIMITS.nameChars} characters`,
    labels?.job !== undefined && labels.job !== job && '"labels.job": this label is set by --job',
    !withJob.success &&
      `"labels": with "job"${prompt == null ? '' : ' and "group"'} added, ${problemsOf(withJob.error).join('; ')}`,
    prompt?.trim() === '' && '"prompt": is empty',
    typeof verify === 'string' && !verify.trim() && '"verify": is empty, so every rollout would pass',
    verify == null && sizeOf(verifyFiles) > 0 && '"verifyFiles": there is no "verify" to use them',
    stepCount > LIMITS.steps && `"steps": with the files, there must be at most ${LIMITS.steps}`,
  ].filter((problem) => problem !== false);
}

/** Every task of the file, or `invalid` with all that is wrong in it. `label` names the file. */
export function parseTasks(bytes: Buffer, label: string, job: string): Task[] {
  const { records, problems } = readRecords(bytes);
  const tasks: Task[] = [];
  const lineOfName = new Map<unknown, number>();
  for (const { line, value } of records) {
    const parsed = task.safeParse(value);
    const messages = parsed.success ? senseProblems(parsed.data, job) : shapeProblems(parsed.error);
    if (parsed.success) tasks.push(parsed.data);

    const name = (value as Partial<Task> | null)?.name;
    const first = lineOfName.get(name);
    if (first) messages.push(`"name": ${JSON.stringify(name)} is a duplicate of line ${first}`);
    else if (typeof name === 'string') lineOfName.set(name, line);
    for (const message of messages) problems.push({ line, message });
  }
  if (problems.length > 0) throw failure('invalid', describe(problems, label));
  if (tasks.length > 0) return tasks;
  throw failure('invalid', `${label} has no tasks. A line looks like {"name": "a", "steps": ["echo hi"]}.`);
}

function describe(problems: Problem[], label: string): string {
  const shown = problems.toSorted((a, b) => a.line - b.line).slice(0, PROBLEMS_SHOWN);
  return [
    `${label} has ${counted(problems.length, 'problem')}, so nothing was run.`,
    ...shown.map(({ line, message }) => `  line ${line}: ${message.replaceAll('\n', ' ')}`),
    ...(problems.length > shown.length ? [`  and ${problems.length - shown.length} more`] : []),
  ].join('\n');
}
