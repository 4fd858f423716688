import { RollboxError } from '../../actors/protocol/errors.js';
import type { SandboxInfo } from '../../actors/protocol/info.js';
import type { CommandResult } from '../../sdk/client/types.js';
import type { Court } from './court.js';
import type { StepFacts } from './facts.js';

/** Errors that say "not now". They need no cause while faults last; liveness bounds them after that. */
const PASSING = ['unavailable', 'overloaded', 'store-full'];

/** Checks what the SDK hands to its callers against the journals and the machines. */
export class CallerJudge {
  constructor(private readonly court: Court) {}

  opened(caller: string, id: string): void {
    this.court.transcript.note(caller, `opens ${id}`);
    const attempt = this.court.facts.attempts.get(id);
    if (attempt?.ready || attempt?.ended) return;
    this.court.verdict.violate('journal-first', `${caller} is given ${id} before it is recorded as ready.`);
  }

  /** `value` stands for what a step gave, and must be the same for every caller. */
  gave(caller: string, id: string, label: string, value: string, expected = value): StepFacts | undefined {
    const { facts, verdict, transcript } = this.court;
    const shown = (text: string): string => JSON.stringify(text.slice(0, 60));
    transcript.note(caller, `gets "${label}" of ${id}: ${shown(value)}`);
    const step = facts.attempts.get(id)?.step(label);
    if (!step?.finished) {
      verdict.violate(
        'journal-first',
        `${caller} gets the end of "${label}" of ${id} before it is recorded.`,
      );
      return undefined;
    }
    if (step.finished.error) {
      verdict.violate(
        'blame',
        `${caller} gets a result for "${label}" of ${id}: ${step.finished.error.code}.`,
      );
    }
    for (const other of [expected, (step.seen ??= value)]) {
      if (other === value) continue;
      verdict.violate(
        'true-result',
        `${caller} gets ${shown(value)} for "${label}" of ${id}, not ${shown(other)}.`,
      );
    }
    return step;
  }

  /** `streamed` is all that the caller's listener was given, if it had one. */
  commandGave(caller: string, id: string, label: string, result: CommandResult, streamed?: string): void {
    const { facts, verdict } = this.court;
    const summary = (end: Pick<CommandResult, 'outcome' | 'exitCode'>, stdout: string): string =>
      `${end.outcome} ${end.exitCode} ${stdout}`;
    const real = this.gave(caller, id, label, summary(result, result.stdout))?.realEnd;
    if (!real || real instanceof RollboxError || real.kind !== 'command') return;
    const what = `"${label}" of ${id}`;
    const holdsSecret = (text: string): boolean => facts.secrets.some((secret) => text.includes(secret));
    if (holdsSecret(result.stdout + streamed))
      verdict.violate('secrecy', `${caller} sees a secret in ${what}.`);
    const stdout = Buffer.from(real.stdout).toString();
    if (!holdsSecret(stdout) && summary(real, stdout) !== summary(result, result.stdout)) {
      verdict.violate('true-result', `${caller} gets other output for ${what} than it printed.`);
    }
    if (streamed !== undefined && streamed !== result.stdout) {
      verdict.violate('true-result', `${caller} is streamed other output for ${what} than its result holds.`);
    }
  }

  /** A reply that describes a sandbox may be stale, but never ahead of the journal. */
  described(caller: string, info: SandboxInfo): void {
    const attempt = this.court.facts.attempts.get(info.id);
    const paused = this.court.rests.wasEverPaused(info.id) && 'paused';
    const stored = ['creating', attempt?.ready && 'running', paused, attempt?.ended?.reason];
    if (attempt && stored.includes(info.status) && info.stepCount <= attempt.steps.length) return;
    this.court.verdict.violate(
      'journal-first',
      `${caller} is told that ${info.id} is ${info.status} too early.`,
    );
  }

  /** Whether an answer to a call that is made now may be that there is no such sandbox. */
  mayBeAbsent(name: string): boolean {
    return ![...this.court.facts.latest.values()].some(({ created }) => created.name === name);
  }

  /** `id` is the attempt that the caller had open, if any. */
  failed(caller: string, name: string, id: string | null, error: unknown): void {
    const { verdict, transcript } = this.court;
    if (!(error instanceof RollboxError)) return verdict.threw(error);
    transcript.note(caller, `fails on ${id ?? name}: ${error.code}`);
    const told = `${caller} gets ${error.code} (blame ${error.blame}) on ${id ?? name}: ${error.message}`;
    if (error.code === 'diverged') return verdict.violate('divergence', told);
    if (!this.explained(caller, name, id, error)) verdict.violate('blame', told);
  }

  explained(caller: string, name: string, id: string | null, error: unknown): boolean {
    const { facts } = this.court;
    if (!(error instanceof RollboxError)) return false;
    if (PASSING.includes(error.code)) return error.blame === 'platform';
    const attempts = [...facts.attempts.values()].filter(({ created }) => created.name === name);
    const own = attempts.filter(({ created }) => id === null || created.id === id);
    const same = (other?: { code: string; blame: string } | null): boolean =>
      other?.code === error.code && other.blame === error.blame;
    return own.some(({ created, ended, steps, holder, purged }) => {
      if (same(ended?.error) || steps.some((step) => same(step.finished?.error))) return true;
      if (error.code === 'outcome-unknown') return ended?.reason === 'lost';
      if (error.code === 'superseded') {
        return (
          holder !== caller ||
          attempts.at(-1)!.created !== created ||
          facts.permitted(created.name, 'superseded')
        );
      }
      const overdue = ended !== null && this.court.settings.retentionMs <= this.court.nowMs;
      return error.code === 'not-found' && (purged || overdue || facts.permitted(created.name, 'deleted'));
    });
  }
}
