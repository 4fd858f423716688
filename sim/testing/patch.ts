import assert from 'node:assert/strict';
import type { Plan } from '../chaos/plan.js';
import type { Check } from '../judge/verdict.js';

export interface PlantedBug {
  readonly caughtBy: Check;
  /** The hunt skips seeds whose plans cannot show it. */
  readonly showsIn?: (plan: Plan) => boolean;
  /** For a race that takes a campaign long to meet: the scripts that its test runs instead. */
  readonly scripts?: string;
  plant(): void;
}

/* eslint-disable @typescript-eslint/no-explicit-any -- the patches reach into private members */
type Patch = (self: any, original: (...given: any[]) => any, ...given: any[]) => unknown;

/** Fails if the method is gone, so that a renaming cannot leave a bug unplanted. */
export function patch(owner: { name: string; prototype: any }, method: string, replacement: Patch): void {
  const original = owner.prototype[method];
  assert(typeof original === 'function', `${owner.name} has no method ${method} to plant a bug in`);
  owner.prototype[method] = function (...given: unknown[]) {
    return replacement(this, original.bind(this), ...given);
  };
}
