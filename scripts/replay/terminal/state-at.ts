// The actor's own state at a step, from the same fold that a node runs.
import { isBackground } from '../../../actors/protocol/actions.js';
import { failure, messageOf } from '../../../actors/protocol/errors.js';
import { evolve, type SandboxState } from '../../../actors/sandbox/state.js';
import { showSize } from '../../cli/values.js';
import type { TimedEvent } from '../source.js';
import { showFields, showSpan, titleOf } from '../timeline-words.js';
import { dim, type Line } from './screen.js';
import { paragraph } from './timeline-view.js';

/** Readers get tokens blanked, so those fields would say nothing. */
export type ShownState = Omit<SandboxState, 'token' | 'creatorToken' | 'replacedTokens'>;

/** How many events lead up to the moment after a step: its end, or its start if it runs in the background. */
function countUpTo(events: readonly TimedEvent[], step: number): number {
  const acceptedAt = events.findIndex(
    (event) => event.type === 'step-accepted' && event.number === (step || 1),
  );
  const accepted = events[acceptedAt];
  if (step === 0) return accepted ? acceptedAt : events.findIndex(({ type }) => type === 'ready') + 1 || 1;
  if (accepted?.type === 'step-accepted' && isBackground(accepted.action)) return acceptedAt + 1;
  const ends = (event: TimedEvent): boolean =>
    event.type === 'ended' || (event.type === 'step-finished' && event.number === step);
  return events.findIndex(ends) + 1 || events.length;
}

/** Step 0 is the moment before the first. */
export function stateAt(events: readonly TimedEvent[], step: number): ShownState {
  let state: SandboxState | null = null;
  try {
    for (const { atMs, ...event } of events.slice(0, countUpTo(events, step)))
      state = evolve(state, event, atMs);
  } catch (error) {
    throw failure('unsupported', `This release cannot fold that history: ${messageOf(error)}.`);
  }
  const { token, creatorToken, replacedTokens, ...shown } = state as SandboxState;
  return shown;
}

export function stateLines(state: ShownState, columns: number): Line[] {
  const { info, spec, open, rest } = state;
  const { image, env, shellInit, ...limits } = spec;
  const rows: [string, string][] = [
    ['phase', `${state.phase}, incarnation ${state.incarnation}`],
    ['node', info.node],
    [
      'steps',
      `${info.stepCount} accepted, ${state.positions} by position, ${state.stepsBeforeToken} before this worker`,
    ],
    [
      'open',
      open
        .map(({ number, action, key }) => `${number} ${action.kind} ${titleOf(action, key).slice(0, 80)}`)
        .join('; '),
    ],
    ['last active', `${showSpan(state.activeAtMs - info.createdAtMs)} after its creation`],
    ['journal', showSize(state.storedBytes)],
    ['rest', showFields(rest)],
    ['labels', showFields(info.labels)],
    ['annotations', showFields(info.annotations)],
    ['error', info.error?.message ?? ''],
    ['spec', showFields(limits)],
    [
      'image',
      showFields({ name: info.image, layers: image.layers.length, user: image.user, workdir: image.workdir }),
    ],
    ['env', showFields({ ...image.env, ...env })],
    ['shellInit', shellInit],
  ];
  return rows.flatMap(([name, text]) =>
    paragraph([text ? { text } : dim('-')], columns, dim(name.padEnd(13))),
  );
}
