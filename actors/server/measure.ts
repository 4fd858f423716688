// What one sandbox uses now.
import { Turns } from '../cluster/turns.js';
import { failure } from '../protocol/errors.js';
import { addressed, requireRunning } from '../sandbox/decide-step.js';
import { lineOf, type Handler } from './parts.js';

/** Measuring a disk may visit every file, so few do at once. */
const walks = new Turns(2);

export const measure: Handler<'measure'> = async (parts, project, request, holder) => {
  const { context, directory, places } = parts;
  const { copy, actor } = await directory.locateAttempt(project, request, holder);
  const state = addressed(copy.state, request);
  requireRunning(state);
  const ids = [state.info.id];
  const [use] = (await actor?.backend.measure(ids)) ?? [];
  if (!actor || !use) throw failure('unavailable', 'The sandbox cannot be measured just now.');
  const { memoryMb, cacheMb, swapMb, cpuMs } = use;
  const measured = { atMs: context.clock.nowMs(), memoryMb, cacheMb, swapMb, cpuMs };
  if (!request.disk) return { ...measured, diskMb: null, diskTotalMb: null };
  const line = lineOf(parts, project);
  const [disk] = await places.walks.during(line, () => walks.run(line, () => actor.backend.measureDisk(ids)));
  const diskTotalMb = state.spec.diskMb ?? context.host.disk().totalMb;
  return { ...measured, diskMb: disk?.sizeMb ?? null, diskTotalMb };
};
