// What one sandbox uses now.
import pLimit from 'p-limit';
import { failure } from '../protocol/errors.js';
import { addressed, requireRunning } from '../sandbox/decide-step.js';
import type { Handler } from './parts.js';

/** Measuring a disk may visit every file, so few do at once, and few wait. */
const WALKS_WAITING_MAX = 256;
const walks = pLimit(2);

export const measure: Handler<'measure'> = async ({ context, directory }, project, request) => {
  const { copy, actor } = await directory.locateAttempt(project, request);
  const state = addressed(copy.state, request);
  requireRunning(state);
  const ids = [state.info.id];
  const [use] = (await actor?.backend.measure(ids)) ?? [];
  if (!actor || !use) throw failure('unavailable', 'The sandbox cannot be measured just now.');
  const { memoryMb, cacheMb, swapMb, cpuMs } = use;
  const measured = { atMs: context.clock.nowMs(), memoryMb, cacheMb, swapMb, cpuMs };
  if (!request.disk) return { ...measured, diskMb: null, diskTotalMb: null };
  if (walks.pendingCount >= WALKS_WAITING_MAX) {
    throw failure('overloaded', 'Too many disks are being measured on this node. Ask less often.');
  }
  const [disk] = await walks(() => actor.backend.measureDisk(ids));
  const diskTotalMb = state.spec.diskMb ?? context.host.disk().totalMb;
  return { ...measured, diskMb: disk?.sizeMb ?? null, diskTotalMb };
};
