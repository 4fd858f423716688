import { shardOf } from '../../actors/protocol/subjects.js';
import type { Machine } from '../world/machine.js';
import type { Stage } from './stage.js';

/** What is still there once every sandbox has ended. `retention`: trajectories count too. */
export function leftovers(stage: Stage, deadForGood: ReadonlySet<Machine>, retention: boolean): string[] {
  const { cluster, facts } = stage;
  const left: string[] = [];
  for (const machine of cluster.machines) {
    if (deadForGood.has(machine)) continue;
    for (const id of machine.boxes.keys()) left.push(`${id} is still on ${machine.name}`);
    const report = cluster.daemons.get(machine)?.node?.report();
    if (!report) left.push(`${machine.name} does not serve`);
    else if (report.sandboxes + report.starting > 0) {
      left.push(`${machine.name} still counts ${report.sandboxes} sandboxes, ${report.starting} starting`);
    }
  }
  for (const owner of cluster.store.blobs.keys()) {
    const id = owner.split('/')[1]!;
    if (facts.attempts.get(id)?.purged ?? true) left.push(`blobs of ${id} have outlived its journal`);
  }
  for (const key of retention ? cluster.store.keys() : []) {
    if (shardOf(key) !== null) left.push(`the journal ${key} has outlived its retention time`);
  }
  return left;
}
