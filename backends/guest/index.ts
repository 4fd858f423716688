import { failure } from '../../actors/protocol/errors.js';
import type { ConnectedGuest, GuestOptions } from './options.js';

export type { ConnectedGuest, GuestOptions, Review, StepFacts } from './options.js';

/**
 * Null if the guest is another incarnation or, on adoption, gone. Rejects with `lost` if a fresh one is gone, and
 * with `unavailable` if it cannot be reached yet.
 */
export function connectGuest(_options: GuestOptions): Promise<ConnectedGuest | null> {
  return Promise.reject(failure('unsupported', 'This build has no guest client.'));
}
