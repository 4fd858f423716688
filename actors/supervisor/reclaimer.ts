import type { RarePath } from '../ports/world.js';
import type { SandboxEvent } from '../protocol/events.js';
import type { SandboxActor } from '../runtime/actor.js';
import type { Context } from '../runtime/context.js';

import { within } from '../runtime/patience.js';
import { evicted } from '../sandbox/endings.js';
import type { SandboxState } from '../sandbox/state.js';
import { measureAll, type Measured } from './measure.js';
import { isUnderPressure, isWorking, planReclaim, reasonToHold, type Decision } from './reclaim-policy.js';
import type { Supervisor } from './supervisor.js';

/** How long a round waits for its decisions to take effect, so that the next measures what they gave. */
const EFFECT_WAIT_MS = 2000;

const PATHS: Partial<Record<Decision['action'], RarePath>> = {
  cache: 'cache-dropped',
  memory: 'memory-paged-out',
  evict: 'sandbox-evicted',
};

function eventsFor({ tenant, action, reason }: Decision<Measured>, state: SandboxState): SandboxEvent[] {
  if (action === 'evict') return [evicted(reason)(state)];
  if (state.phase !== 'running') return [];
  if (action === 'lift') return state.rest.hold ? [{ type: 'hold-lifted', reason }] : [];
  // A step has come since the decision.
  if (state.activeAtMs !== tenant.state.activeAtMs) return [];
  return [{ type: 'reclaimed', what: action, reason }];
}

/** Measures, asks the policy, and journals what it decides. The actors then do it. */
export class Reclaimer {
  /** Victims that are not yet cleaned up, and their memory. A slow store or removal must not cost further ones. */
  private readonly leaving = new Map<SandboxActor, number>();

  constructor(
    private readonly context: Context,
    private readonly supervisor: Supervisor,
  ) {}

  /** Why a new step should wait, or null. While any is held the later ones queue behind it. */
  shortage(state: SandboxState): string | null {
    const reason = reasonToHold(this.supervisor.report(), state);
    return reason ?? (this.supervisor.held.size > 0 ? 'earlier steps were waiting for memory' : null);
  }

  async round(): Promise<void> {
    const { context, supervisor } = this;
    for (const actor of this.leaving.keys()) if (actor.cleaned) this.leaving.delete(actor);
    if (supervisor.held.size === 0 && !isUnderPressure(supervisor.report())) return;
    const tenants = await measureAll(supervisor.liveActors().filter((actor) => actor.guest));
    const leavingMb = [...this.leaving.values()].reduce((sum, sizeMb) => sum + sizeMb, 0);
    const memory = { ...supervisor.report(), growthMbMin: context.settings.growthMbMin, leavingMb };
    // One whose shard is away can act on no decision, and must not keep the others from being relieved.
    const able = tenants.filter((tenant) => !tenant.actor.copy.writing || isWorking(tenant));
    const decisions = planReclaim(memory, able, context.clock.nowMs()).filter(
      ({ tenant }) => !tenant.actor.copy.writing,
    );
    await Promise.all(
      decisions.map((decision) => {
        const { actor } = decision.tenant;
        const path = PATHS[decision.action];
        if (path) context.reached(path);
        if (decision.action === 'evict') {
          context.logger.warn({ sandbox: actor.id }, `evicting: ${decision.reason}`);
          this.leaving.set(actor, decision.tenant.use.memoryMb);
        }
        const recorded = actor.commit((state) => eventsFor(decision, state));
        const done = recorded.then(() => actor.until(EFFECT_WAIT_MS, () => actor.settled));
        return within(context.clock, EFFECT_WAIT_MS, done);
      }),
    );
  }
}
