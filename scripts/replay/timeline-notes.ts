// The rows between the steps: what the platform and the workers did to a sandbox.
import type { Created, Ended } from '../../actors/protocol/events.js';
import type { SandboxInfo } from '../../actors/protocol/info.js';
import type { TimedEvent } from '../../actors/protocol/rollouts.js';
import { showFields, showRules, showSpan, type Tone } from './timeline-words.js';

export interface NoteRow {
  readonly type: 'note';
  /** Its event's type, 'outage' or 'call'. */
  readonly kind: string;
  /** Of a 'refused' row: how many attempts it stands for. */
  readonly count?: number;
  /** A call's, by which the timeline's `calls` has its record. */
  readonly key?: string;
  readonly atMs: number;
  /** A word or two, as in "paused". */
  readonly label: string;
  readonly text: string;
  readonly tone: Tone;
}

type Words = readonly [label: string, text: string, tone: Tone];

function creation({ parent, origin, caller, node, attempt, spec }: Created): Words {
  const network = spec.network ? `; network: ${showRules(spec.network)}` : '';
  const place = `on ${node} by ${caller}${attempt > 1 ? `, as attempt ${attempt}` : ''}${network}`;
  if (origin) return ['branched', `from step ${origin.step} of ${origin.name}, ${place}`, 'plain'];
  return parent
    ? ['forked', `from step ${parent.step} of ${parent.name}, ${place}`, 'plain']
    : ['created', place, 'plain'];
}

function ending({ reason, error }: Ended): Words {
  if (reason === 'stopped')
    return ['stopped', /^Sandbox ".*" was stopped (by .*)\. Pass /s.exec(error.message)?.[1] ?? '', 'plain'];
  if (reason === 'restarted') return ['restarted', 'a new attempt took its name', 'warning'];
  const tone = ({ platform: 'platform', workload: 'bad', caller: 'warning' } as const)[error.blame];
  return [reason, error.message, tone];
}

function wordsFor(event: TimedEvent, sandbox: SandboxInfo): Words | null {
  switch (event.type) {
    case 'step-accepted':
    case 'step-finished':
    case 'captured':
      return null;
    case 'created':
      return creation(event);
    case 'ready': {
      const how = event.accelerator ? `, with ${event.accelerator}` : '';
      return ['ready', `after ${showSpan(event.atMs - sandbox.createdAtMs)}${how}`, 'plain'];
    }
    case 'opened':
      return ['resumed', `worker ${event.caller} took over`, 'warning'];
    case 'port-opened':
      return [
        'port',
        `${event.port} opened by ${event.caller || 'a caller'}; its traffic is not recorded`,
        'plain',
      ];
    case 'paused':
    case 'woken':
      return [event.type, event.reason, 'warning'];
    case 'reclaimed':
      return [
        'reclaimed',
        `${event.what === 'cache' ? 'file cache dropped' : 'paged out'}: ${event.reason}`,
        'warning',
      ];
    case 'held':
      return [
        'held',
        `steps from ${event.from} on wait, with no time-out running: ${event.reason}`,
        'warning',
      ];
    case 'hold-lifted':
      return ['released', event.reason, 'warning'];
    case 'refused': {
      const attempts = event.attempts.map(({ target, count }) =>
        count > 1 ? `${target} ×${count}` : target,
      );
      return ['refused', attempts.join(', '), 'warning'];
    }
    case 'deadline-set': {
      const what = event.inMs === null ? 'none' : `${event.action} in ${showSpan(event.inMs)}`;
      return ['deadline', `${what}, set by ${event.caller}`, 'plain'];
    }
    case 'annotated':
      return [
        'annotated',
        showFields(event.values) || `cleared ${Object.keys(event.values).join(', ')}`,
        'plain',
      ];
    case 'ended':
      return ending(event);
    default: {
      const { type, atMs, ...fields } = event as { type: string; atMs: number };
      return [type, showFields(fields), 'plain'];
    }
  }
}

/** Null for the events that belong to a step's row. */
export function noteOf(event: TimedEvent, sandbox: SandboxInfo): NoteRow | null {
  const words = wordsFor(event, sandbox);
  if (!words) return null;
  const [label, text, tone] = words;
  const row = { type: 'note', kind: event.type, atMs: event.atMs, label, text, tone } as const;
  if (event.type !== 'refused') return row;
  return { ...row, count: event.attempts.reduce((sum, { count }) => sum + count, 0) };
}

export function outageNote(sandbox: SandboxInfo, [fromMs, toMs]: readonly [number, number]): NoteRow {
  const text = `the daemon of ${sandbox.node} was down or cut off for up to ${showSpan(toMs - fromMs)}`;
  return { type: 'note', kind: 'outage', atMs: toMs, label: 'node back', text, tone: 'warning' };
}
