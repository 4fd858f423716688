// Asked against used, for `rollbox top` and the metrics.
import type { NodeUsage, SandboxUsage, Use } from '../protocol/info.js';
import { projectOf, type JournalKey } from '../protocol/subjects.js';
import { isBusy, type SandboxState } from '../sandbox/state.js';
import { measureAll } from '../supervisor/measure.js';
import type { Supervisor } from '../supervisor/supervisor.js';
import type { Handler } from './parts.js';

const DEFAULT_LIMIT = 20;

function activityOf(state: SandboxState): SandboxUsage['activity'] {
  if (state.phase === 'creating' || state.phase === 'paused') return state.phase;
  if (state.rest.hold) return 'held';
  return isBusy(state) ? 'busy' : 'idle';
}

export async function usageOf(
  supervisor: Supervisor,
  listed: (key: JournalKey) => boolean,
  limit: number,
): Promise<NodeUsage> {
  const measured = await measureAll(supervisor.liveActors());
  const uses = [...measured.map(({ use }) => use), ...(supervisor.pool?.measure() ?? [])];
  const total = (field: keyof Use): number => uses.reduce((sum, use) => sum + use[field], 0);
  const activities = { creating: 0, busy: 0, held: 0, idle: 0, paused: 0 };
  for (const { live } of supervisor.liveActors()) if (live) activities[activityOf(live)]++;
  const sandboxes = measured
    .filter(({ actor }) => listed(actor.copy.key))
    .sort((left, right) => right.use.memoryMb + right.use.swapMb - left.use.memoryMb - left.use.swapMb)
    .slice(0, limit)
    .map(({ state, use }) => ({
      name: state.info.name,
      id: state.info.id,
      activity: activityOf(state),
      priority: state.spec.priority,
      asked: { cpus: state.spec.cpus, memoryMb: state.spec.memoryMb },
      used: use,
      reclaimed: state.phase === 'paused' ? ('memory' as const) : (state.rest.reclaimed?.what ?? null),
    }));
  const used = {
    memoryMb: total('memoryMb'),
    cacheMb: total('cacheMb'),
    swapMb: total('swapMb'),
    cpuMs: total('cpuMs'),
  };
  const { events, steps, endings, calls, reclaimedMb } = supervisor.tally;
  return {
    report: supervisor.report(),
    tally: { events, steps, endings, calls, reclaimedMb },
    used,
    activities,
    sandboxes,
  };
}

export const usage: Handler<'usage'> = ({ supervisor }, project, request) =>
  usageOf(supervisor, (key) => projectOf(key) === project, request.limit ?? DEFAULT_LIMIT);
