// The rules of snapshots and forks.
import type { ActionOf } from '../protocol/actions.js';
import { errorData, failure, type ErrorData } from '../protocol/errors.js';
import type { Ended, Parentage, StepAccepted } from '../protocol/events.js';
import { LIMITS } from '../protocol/limits.js';
import type { ResolvedImage } from '../protocol/options.js';
import type { Ending } from './endings.js';
import type { SandboxState } from './state.js';

export const capturedBy = (state: SandboxState, number: number): ResolvedImage | undefined =>
  state.captures.find((capture) => capture.number === number)?.image;

/** The first step that has yet to pack the sandbox's files, or to name them. No later step begins before it has. */
export function awaitedCapture(state: SandboxState): StepAccepted | undefined {
  return state.open.find(
    ({ action, number }) =>
      action.kind === 'snapshot' || (action.kind === 'fork' && !capturedBy(state, number)),
  );
}

const AWAITED: readonly string[] = ['write', 'remove', 'set-network', 'keyboard', 'mouse'];

/** File calls and input always end, and half of one would be no state that the caller ever saw. Commands are only frozen. */
export function mayCapture(state: SandboxState, { number }: StepAccepted): boolean {
  if (state.phase !== 'running' || number >= (state.rest.hold?.from ?? Infinity)) return false;
  return !state.open.some((step) => step.number < number && AWAITED.includes(step.action.kind));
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
  if (action.carry === 'memory' && spec.backend !== 'microvm') {
    throw failure(
      'unsupported',
      `The ${spec.backend} backend cannot fork memory. Use carry: 'files', or a microVM.`,
    );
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

/**
 * Whose a name is that a fork wants, and that has a sandbox which is no child of that fork. 'earlier-attempt': the
 * parent has been restarted since, so the name is the fork's. 'same-attempt': it is if that other fork failed.
 */
export function holderOf(
  { info }: SandboxState,
  parent: Parentage,
): 'earlier-attempt' | 'same-attempt' | 'other' {
  if (info.parent?.name !== parent.name) return 'other';
  if (info.parent.id === parent.id) return 'same-attempt';
  // A node that was taken for dead may go on with a fork of an attempt that has been replaced.
  return info.parent.sequence < parent.sequence ? 'earlier-attempt' : 'other';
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
