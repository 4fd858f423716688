import type { Work } from '../../actors/ports/backend.js';
import type { RollboxError } from '../../actors/protocol/errors.js';
import type { Box } from './box.js';
import type { Kept } from './files.js';

export type RestCall = 'freeze' | 'thaw' | 'reclaim' | 'snapshot';

/** Told what really happens on the machines, whatever the actors believe. */
export interface Ledger {
  created(box: Box): void;
  began(box: Box, number: number, work: Work): void;
  ended(box: Box, number: number, end: Kept | RollboxError): void;
  /** The daemon told the guest to forget a step. */
  acknowledged(box: Box, number: number): void;
  /** The daemon calls the backend for this. */
  asked(box: Box, what: RestCall): void;
  /** A fault killed it. */
  died(box: Box): void;
  /** The daemon removes it. `box.alive` says whether that kills it. */
  destroyed(box: Box): void;
  /** The daemon broke the contract of the backend port. */
  misused(problem: string): void;
}
