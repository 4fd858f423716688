// The rules of snapshots and forks.
import { isCapture, type ActionOf } from '../protocol/actions.js';
import { errorData, failure, type ErrorData } from '../protocol/errors.js';
import type { Ended, Parentage, StepAccepted } from '../protocol/events.js';
import { LIMITS } from '../protocol/limits.js';
import type { Ending } from './endings.js';
import type { SandboxState } from './state.js';

/** The first step that has yet to pack the sandbox's files. No later step begins before it has. */
export function awaitedCapture(state: SandboxState): StepAccepted | undefined {
  return state.open.find(
    (step) => isCapture(step.action) && !state.captures.some(({ number }) => number === step.number),
  );
}

/** A file call always ends, and half of one would be no state that the caller ever saw. Commands are only frozen. */
export function mayCapture(state: SandboxState, { number }: StepAccepted): boolean {
  if (state.phase !== 'running' || number >= (state.rest.hold?.from ?? Infinity)) return false;
  return !state.open.some(
    (step) => step.number < number && (step.action.kind === 'write' || step.action.kind === 'remove'),
  );
}

export function childNames(parent: string, number: number, action: ActionOf<'fork'>): string[] {
  return (
    action.names ?? Array.from({ length: action.count }, (_, index) => `${parent}/fork-${number}.${index}`)
  );
}

/** Throws the refusal of a fork that would be step `number`. */
export function requireForkable(
  { info, spec }: SandboxState,
  number: number,
  action: ActionOf<'fork'>,
): void {
  if (action.carry === 'memory') {
    throw failure('unsupported', `The ${spec.backend} backend cannot fork memory. Use carry: 'files'.`);
  }
  const names = childNames(info.name, number, action);
  if (names.length !== action.count || new Set([info.name, ...names]).size !== action.count + 1) {
    throw failure(
      'invalid',
      `A fork of ${action.count} needs as many names, all different, and not its own.`,
    );
  }
  if (names.some((name) => name.length > LIMITS.nameChars)) {
    throw failure(
      'invalid',
      `The children's names would be over ${LIMITS.nameChars} characters. Give names.`,
    );
  }
}

export const isChildOf = (state: SandboxState | null, parent: Parentage): state is SandboxState =>
  state?.info.parent?.id === parent.id && state.info.parent.step === parent.step;

/** Whether a fork may begin a new attempt under this name: the parent was restarted, or its earlier fork failed. */
export function mayReplace({ info }: SandboxState, parent: Parentage): boolean {
  if (info.parent?.name !== parent.name) return false;
  return info.parent.id !== parent.id || info.error?.code === 'fork-failed' || info.status === 'failed';
}

export function nameTaken(name: string): ErrorData {
  return errorData(
    'already-exists',
    `The fork made no children: there is a sandbox ${JSON.stringify(name)}. Give other names, or delete it.`,
  );
}

export const forkFailed: Ending = ({ info }): Ended => ({
  type: 'ended',
  reason: 'failed',
  error: errorData(
    'fork-failed',
    `Sandbox ${JSON.stringify(info.name)} was given up, since the rest of its fork could not be made. Fork again.`,
  ),
});
