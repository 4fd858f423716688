// The words for a step and its end, which the terminal and the page share.
import type { Action } from '../../actors/protocol/actions.js';
import type { NetworkRules } from '../../actors/protocol/network.js';
import { shellQuoted } from '../../actors/protocol/shell.js';
import type { StepRow } from './timeline.js';

/** 'platform' marks our own faults, which must never look like the model's. */
export type Tone = 'good' | 'bad' | 'warning' | 'platform' | 'plain';

const PLAIN_WORD = /^[\w@%+=:,./-]+$/;

export function shellWord(word: string): string {
  return PLAIN_WORD.test(word) ? word : shellQuoted(word);
}

/** As JSON, with bytes counted instead of listed. */
export function showValue(value: unknown): string {
  function replace(this: Record<string, unknown>, key: string, shown: unknown): unknown {
    // A Buffer has been through its toJSON by now.
    const given = this[key];
    if (given instanceof Uint8Array) return `<${given.length} bytes>`;
    return typeof given === 'bigint' ? String(given) : shown;
  }
  return JSON.stringify(value ?? null, replace);
}

/** As in `a=1 b="two words"`. */
export function showFields(fields: object): string {
  return Object.entries(fields)
    .filter(([, value]) => value != null)
    .map(
      ([key, value]) =>
        `${key}=${typeof value === 'string' && PLAIN_WORD.test(value) ? value : showValue(value)}`,
    )
    .join(' ');
}

export function showRules({ allow, deny }: NetworkRules): string {
  return `allow ${allow.join(', ') || 'nothing'}${deny?.length ? `; deny ${deny.join(', ')}` : ''}`;
}

export function titleOf(action: Action, key: string | null): string {
  if ('command' in action && action.command != null) {
    return typeof action.command === 'string' ? action.command : action.command.map(shellWord).join(' ');
  }
  if ('path' in action) return action.path;
  switch (action.kind) {
    case 'remember':
      return key ?? '';
    case 'terminal':
      return 'an interactive shell';
    case 'signal':
      return `${action.signal} to step ${action.step}`;
    case 'input':
      return `to step ${action.step}${action.end ? ', then its end' : ''}`;
    case 'kill-all':
      return 'every process';
    case 'set-network':
      return showRules(action);
    case 'snapshot':
      return action.name ?? '';
    case 'fork':
      return `into ${action.count}`;
    case 'keyboard':
      return action.keys?.join(' ') ?? showValue(action.text);
    case 'mouse': {
      const { kind, gesture, x, y, ...more } = action;
      return `${gesture} at ${x},${y} ${showFields(more)}`.trimEnd();
    }
    case 'serial':
      if (action.write) return `write ${showValue(new TextDecoder().decode(action.write))}`;
      return `read ${showFields({ offset: action.offset, until: action.until })}`.trimEnd();
    default:
      return showFields({ ...action, kind: null });
  }
}

/** As in 12ms, 1.4s, 3m07s or 2h05m. */
export function showSpan(spanMs: number): string {
  const ms = Math.max(0, Math.round(spanMs));
  if (ms < 1000) return `${ms}ms`;
  if (ms < 60_000) return `${(Math.floor(ms / 100) / 10).toFixed(1)}s`;
  const [count, large, small] = ms < 3_600_000 ? [ms / 1000, 'm', 's'] : [ms / 60_000, 'h', 'm'];
  return `${Math.floor(count / 60)}${large}${String(Math.floor(count % 60)).padStart(2, '0')}${small}`;
}

/** A command's own time, which leaves out waits and pauses; for other steps, from acceptance to the end. */
export function durationOf(step: StepRow): number | null {
  if (step.result?.kind === 'command') return step.result.durationMs;
  return step.endedAtMs === null ? null : step.endedAtMs - step.atMs;
}

/** How a step ended, in a word or two. */
export function endOf({
  outcome,
  result,
  error,
  cutShort,
}: Pick<StepRow, 'outcome' | 'result' | 'error' | 'cutShort'>): { text: string; tone: Tone } {
  if (error?.blame === 'platform') return { text: error.code, tone: 'platform' };
  if (error && cutShort) return { text: 'cut short', tone: 'warning' };
  if (error) return { text: error.code, tone: error.blame === 'caller' ? 'warning' : 'bad' };
  if (outcome === null) return { text: 'running', tone: 'warning' };
  if (result?.kind !== 'command') return { text: 'done', tone: 'plain' };
  if (outcome === 'ok') return { text: 'ok', tone: 'good' };
  if (outcome === 'failed') return { text: `exit ${result.exitCode}`, tone: 'bad' };
  if (outcome === 'signaled') return { text: result.signal ?? 'killed', tone: 'bad' };
  return { text: outcome === 'timed-out' ? 'timed out' : outcome.replaceAll('-', ' '), tone: 'bad' };
}
