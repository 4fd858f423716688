import type { NodeSettings } from '../../actors/settings.js';
import type { Cluster } from '../world/cluster.js';
import type { Machine } from '../world/machine.js';

/** A node must be well for this many heartbeats before the others can be expected to have heard it. */
const BEATS_TO_RECOVER = 4;

class Spell {
  absentMs = 0;
  wellMs = 0;
  overdueAtMs = -Infinity;
  outageMs = 0;
}

/** How long each node has really been out of reach. Time in which NATS itself is down is nobody's absence. */
export class Absences {
  private readonly spells = new Map<string, Spell>();
  private updatedAtMs = 0;
  private absent: boolean[] = [];
  private serving: boolean[] = [];
  private busUp = true;

  constructor(
    private readonly cluster: Cluster,
    private readonly settings: NodeSettings,
  ) {
    for (const { name } of cluster.machines) this.spells.set(name, new Spell());
  }

  /** Called after every turn: the time since the last call is charged to the state that it saw. */
  update(): void {
    const { world, machines, daemons } = this.cluster;
    const passedMs = world.nowMs - this.updatedAtMs;
    this.updatedAtMs = world.nowMs;
    machines.forEach((machine, at) => {
      const spell = this.spells.get(machine.name)!;
      if (!this.serving[at]) spell.outageMs += passedMs;
      if (this.busUp && this.absent[at]) {
        spell.wellMs = 0;
        spell.absentMs += passedMs;
        // Half the grace time leaves room for heartbeats that were lost just before and just after.
        if (spell.absentMs >= this.settings.graceMs / 2) spell.overdueAtMs = world.nowMs;
      } else if (this.busUp && (spell.wellMs += passedMs) > BEATS_TO_RECOVER * this.settings.heartbeatMs) {
        spell.absentMs = 0;
      }
      const daemon = daemons.get(machine);
      const reachable = !!daemon?.node && !daemon.process.frozen && machine.sends && machine.hears;
      this.absent[at] = !reachable || machine.horizons !== null || this.unheard(machine);
      this.serving[at] = reachable && world.busUp;
    });
    this.busUp = world.busUp;
  }

  /** Whether the others had cause to give the node up at some time since `sinceMs`. */
  overdueSince(node: string, sinceMs: number): boolean {
    return this.spells.get(node)!.overdueAtMs >= sinceMs;
  }

  /** All the time so far in which no caller could reach the node. */
  outageMs(node: string): number {
    return this.spells.get(node)!.outageMs;
  }

  private unheard(machine: Machine): boolean {
    return this.cluster.machines.some((other) => other.deafTo.has(machine));
  }
}
