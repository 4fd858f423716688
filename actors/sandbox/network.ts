// The rules of a sandbox's network: when it may change, and what is recorded of its refusals.
import type { ActionOf } from '../protocol/actions.js';
import { isCapture } from '../protocol/actions.js';
import { failure } from '../protocol/errors.js';
import type { Refused, StepAccepted } from '../protocol/events.js';
import type { NetworkRules, Refusal } from '../protocol/network.js';
import type { SandboxSpec } from '../protocol/options.js';
import type { SandboxState } from './state.js';

export const rulesOf = ({ allow, deny }: ActionOf<'set-network'>): NetworkRules => ({
  allow,
  deny: deny ?? null,
});

/** The first change of rules that has yet to be made. No later step begins before it has. */
export function awaitedChange(state: SandboxState): StepAccepted | undefined {
  return state.open.find(({ action }) => action.kind === 'set-network');
}

/** An earlier fork's children get the rules as they were, so it must be whole first. */
export function mayChange(state: SandboxState, { number }: StepAccepted): boolean {
  if (state.phase !== 'running' || number >= (state.rest.hold?.from ?? Infinity)) return false;
  return !state.open.some((step) => step.number < number && isCapture(step.action));
}

export function requireNetworkCard({ backend, network }: SandboxSpec): void {
  if (backend === 'container' || network) return;
  throw failure(
    'unsupported',
    'A VM that was created without a network has no network card. Create it with network: { allow: [] }.',
  );
}

/** `totals` are since the sandbox began, so telling them twice records nothing twice. */
export function decideRefused(state: SandboxState, totals: readonly Refusal[]): Refused[] {
  const attempts = totals
    .map(({ target, count }) => ({ target, count: count - (state.refused?.totals.get(target) ?? 0) }))
    .filter(({ count }) => count > 0);
  return attempts.length > 0 ? [{ type: 'refused', attempts }] : [];
}

export interface RefusedSoFar {
  readonly totals: ReadonlyMap<string, number>;
  readonly events: number;
}

export function evolveRefused(before: RefusedSoFar | null, { attempts }: Refused): RefusedSoFar {
  const totals = new Map(before?.totals);
  for (const { target, count } of attempts) totals.set(target, (totals.get(target) ?? 0) + count);
  return { totals, events: (before?.events ?? 0) + 1 };
}
