// Whose doing a rollout's result was, as far as its record shows.
import type { Blame } from '../../actors/protocol/errors.js';
import { isLive } from '../../actors/protocol/info.js';
import { blameOf, rewardOf } from '../../actors/sandbox/judgement.js';
import { callEndOf } from './timeline-calls.js';
import { failureOf, loopOf } from './timeline-hosted.js';
import { endOf, type Tone } from './timeline-words.js';
import type { StepRow, Timeline } from './timeline.js';

export interface Finding {
  /** The first step that it is about. */
  readonly step: number | null;
  readonly text: string;
  readonly tone: Tone;
}

export interface Verdict {
  /**
   * 'caller' is the task's definition or the program that drives it. 'workload' is what ran in the sandbox: one
   * record cannot tell the model's commands from the task's. Null while a live rollout has no fault and no reward,
   * and for a host with no fault of its own.
   */
  readonly cause: Blame | null;
  readonly reward: number | null;
  readonly headline: string;
  readonly tone: Tone;
  /** The evidence, the gravest first. */
  readonly findings: readonly Finding[];
}

const STEPS_NAMED = 5;
const NOT_RUNNABLE: Readonly<Record<number, string>> = { 126: 'not executable', 127: 'not found' };
const DISTURBANCES = {
  opened: 'a change of worker',
  outage: 'a node outage',
  paused: 'a pause',
  reclaimed: 'reclaimed memory',
  held: 'a hold',
};

function listed(words: readonly string[]): string {
  return words.length < 2 ? words.join('') : `${words.slice(0, -1).join(', ')} and ${words.at(-1)}`;
}

/** One finding for all the steps, or none. */
function about(steps: readonly StepRow[], what: string, tone: Tone): Finding[] {
  const [first] = steps;
  if (!first) return [];
  const numbers = steps.slice(0, STEPS_NAMED).map(({ number }) => String(number));
  if (steps.length > STEPS_NAMED) numbers.push(`${steps.length - STEPS_NAMED} more`);
  return [
    { step: first.number, text: `${steps.length > 1 ? 'Steps' : 'Step'} ${listed(numbers)} ${what}`, tone },
  ];
}

function faults(timeline: Timeline, blame: Blame, tone: Tone): Finding[] {
  const { sandbox, steps, notedErrors } = timeline;
  const byCode = new Map<string, StepRow[]>();
  for (const step of steps) {
    if (!step.error || blameOf(step.error) !== blame) continue;
    if (!byCode.get(step.error.code)?.push(step)) byCode.set(step.error.code, [step]);
  }
  const findings = [...byCode].flatMap(([code, failed]) =>
    about(failed, `ended in the error "${code}".`, tone),
  );
  if (sandbox.error && blameOf(sandbox.error) === blame) {
    findings.push({ step: null, text: `The sandbox ended in the error "${sandbox.error.code}".`, tone });
  }
  const loop = loopOf(timeline);
  const thrown = loop && failureOf(loop);
  if (loop && thrown?.blame === blame)
    findings.push(...about([loop], `was a hosted loop, which ended in the error "${thrown.code}".`, tone));
  // A refused call is no step, so only the annotation of `rollbox run` knows of it.
  const noted = notedErrors.find((error) => blameOf(error) === blame);
  if (findings.length === 0 && noted) {
    findings.push({ step: null, text: `Its worker noted the error "${noted.code}".`, tone });
  }
  return findings;
}

function commandFindings(steps: readonly StepRow[]): Finding[] {
  const commands = steps.filter(({ action }) => action.kind === 'exec' || action.kind === 'shell');
  const ended = (outcome: StepRow['outcome']): StepRow[] => steps.filter((step) => step.outcome === outcome);
  const findings: Finding[] = [];
  const last = commands.at(-1);
  if (last?.result?.kind === 'command') {
    const { text, tone } = endOf(last);
    const hint = NOT_RUNNABLE[last.result.exitCode ?? 0];
    const tail = hint ? `, a shell's code for "${hint}". If that is the verifier, check the task` : '';
    findings.push(...about([last], `was the last command: ${text}${tail}.`, tone));
  }
  const sampled = steps.find(({ action }) => action.kind === 'remember')?.number ?? 0;
  const early = commands.filter(({ number, outcome }) => number < sampled && outcome && outcome !== 'ok');
  const starved = ended('timed-out').filter(
    ({ result }) => result?.kind === 'command' && result.cpuWaitMs > result.durationMs / 2,
  );
  const truncated = steps.filter(({ result }) => result?.kind === 'command' && result.truncated);
  return [
    ...findings,
    ...about(early, "failed before the first remembered value. Check the task's set-up.", 'warning'),
    ...about(ended('timed-out'), 'timed out.', 'bad'),
    ...about(starved, 'spent most of that time waiting for a core.', 'warning'),
    ...about(ended('out-of-memory'), 'ran out of memory.', 'bad'),
    ...about(truncated, 'wrote more than the output limit, so the worker saw only a part.', 'warning'),
  ];
}

export function callFindings({ calls }: Timeline): Finding[] {
  const all = [...calls.values()];
  const failed = all.filter((call) => callEndOf(call).tone !== 'good');
  const shown = failed.at(-1) ?? all.at(-1);
  if (!shown) return [];
  const { text, tone } = callEndOf(shown);
  const tally = all.length > 1 ? ` ${failed.length} of its ${all.length} calls failed.` : '';
  return [{ step: null, text: `The call ${JSON.stringify(shown.key)} graded it: ${text}.${tally}`, tone }];
}

function refusals({ rows }: Timeline): Finding[] {
  const count = rows.reduce((sum, row) => sum + (row.type === 'note' ? (row.count ?? 0) : 0), 0);
  const text = `Its network rules refused ${count} ${count === 1 ? 'attempt' : 'attempts'}.`;
  return count > 0 ? [{ step: null, text, tone: 'warning' }] : [];
}

function disturbances({ rows }: Timeline): Finding[] {
  const kinds = new Set(rows.flatMap((row) => (row.type === 'note' ? [row.kind] : [])));
  const met = Object.entries(DISTURBANCES).flatMap(([kind, words]) => (kinds.has(kind) ? [words] : []));
  return met.length > 0 ? [{ step: null, text: `It went through ${listed(met)}.`, tone: 'plain' }] : [];
}

/** One pass over the rows. */
export function verdictOf(timeline: Timeline): Verdict {
  const { sandbox, steps } = timeline;
  const reward = rewardOf(sandbox.annotations);
  const platform = faults(timeline, 'platform', 'platform');
  const caller = faults(timeline, 'caller', 'warning');
  const findings = [
    ...platform,
    ...caller,
    ...faults(timeline, 'workload', 'bad'),
    ...callFindings(timeline),
    ...commandFindings(steps),
    ...refusals(timeline),
    ...disturbances(timeline),
  ];
  const verdict = (cause: Blame | null, tone: Tone, headline: string): Verdict => ({
    cause,
    reward,
    headline,
    tone,
    findings,
  });
  if (platform.length > 0)
    return verdict('platform', 'platform', "The platform failed. Do not score this as the model's.");
  if (caller.length > 0)
    return verdict('caller', 'warning', 'The task, or the program that drives it, met an error of its own.');
  if (loopOf(timeline))
    return verdict(
      null,
      'plain',
      "This is a loop's host. The loop's sandboxes have records and verdicts of their own.",
    );
  if (reward === null && isLive(sandbox.status)) {
    return verdict(null, 'plain', 'Not over yet. No fault of the platform so far.');
  }
  if (reward === null) return verdict('workload', 'plain', 'No fault of the platform is on record.');
  return verdict('workload', 'plain', 'The model or the task: no fault of the platform is on record.');
}
