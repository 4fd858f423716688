// The calls that name a rollout as their `parent`. They are no steps of it, but are often what gave its reward.
import type { CallOutcome, CallRecord, RunResult } from '../../actors/protocol/calls.js';
import { commandOutcome, type CommandEnd } from '../../actors/protocol/results.js';
import type { NoteRow } from './timeline-notes.js';
import { endOf, type Tone } from './timeline-words.js';

function endText(result: CommandEnd<Uint8Array>): string {
  return endOf({ outcome: commandOutcome(result), result, error: null, cutShort: false }).text;
}

const hasFailed = (run: RunResult): boolean => commandOutcome(run) !== 'ok' || run.matched === false;

/** The place of the run that tells most: the first that failed, or else the last. -1 if none ran. */
export function decisiveRun({ runs }: CallOutcome): number {
  const failed = runs.findIndex(hasFailed);
  return failed < 0 ? runs.length - 1 : failed;
}

/** As in "ok", or "wrong output on input 3; 2 of 4 passed". */
export function callEndOf({ program, outcome }: CallRecord): { text: string; tone: Tone } {
  const { compile, runs } = outcome;
  const at = decisiveRun(outcome);
  const run = runs[at];
  if (!run) return { text: `did not compile${compile ? ` (${endText(compile)})` : ''}`, tone: 'bad' };
  const count = (program.inputs as readonly unknown[]).length;
  if (!hasFailed(run)) return { text: count > 1 ? `ok on all ${count} inputs` : 'ok', tone: 'good' };
  const how = commandOutcome(run) === 'ok' ? 'wrong output' : endText(run);
  const passed = runs.filter((other) => !hasFailed(other)).length;
  return { text: count > 1 ? `${how} on input ${at + 1}; ${passed} of ${count} passed` : how, tone: 'bad' };
}

export function callNote(call: CallRecord): NoteRow {
  const { key, atMs, program } = call;
  const { text, tone } = callEndOf(call);
  const language = typeof program.language === 'string' ? ` (${program.language})` : '';
  return { type: 'note', kind: 'call', key, atMs, label: 'call', text: `${key}${language}: ${text}`, tone };
}
