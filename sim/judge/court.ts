import type { NodeSettings } from '../../actors/settings.js';
import type { Machine } from '../world/machine.js';
import type { SimWorld } from '../world/world.js';
import type { Absences } from './absences.js';
import type { Facts } from './facts.js';
import type { ForkJudge } from './forks.js';
import type { LayerJudge } from './layers.js';
import type { Pressure } from './pressure.js';
import type { QuotaJudge } from './quotas.js';
import type { RestJudge } from './rest.js';
import type { Transcript } from './transcript.js';
import type { Verdict } from './verdict.js';

/** What the judges of one run share. */
export interface Court {
  readonly world: SimWorld;
  readonly settings: NodeSettings;
  readonly facts: Facts;
  readonly absences: Absences;
  readonly machines: readonly Machine[];
  readonly pressure: Pressure;
  readonly rests: RestJudge;
  readonly forks: ForkJudge;
  readonly layers: LayerJudge;
  readonly quotas: QuotaJudge;
  readonly verdict: Verdict;
  readonly transcript: Transcript;
  readonly nowMs: number;
  /** The most that any wall clock is ever wrong by. */
  readonly skewMsMax: number;
  /** The longest between a node's decision and its entry reaching the store. */
  readonly lagMsMax: number;
}
