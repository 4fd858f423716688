// Runs of apt that change the host's lists or packages. apt fails at once if another holds its lists or its archives.
import { runTool, withLock } from './tools.js';

const LOCK = '/run/rollbox-apt.lock';

/** Does `work` while no other Rollbox on this machine uses apt. Calls must not nest. */
export function withApt<T>(work: () => Promise<T>): Promise<T> {
  return withLock(LOCK, work);
}

/** Tries again with fresh lists: they may be missing, or name a version that the mirror has dropped. */
export function withFreshLists<T>(download: () => Promise<T>): Promise<T> {
  return download().catch(() =>
    withApt(async () => {
      // One broken source fails the update, though the others' lists have arrived.
      await runTool('apt-get', ['-o', 'Acquire::Retries=3', 'update']).catch(() => {});
      return download();
    }),
  );
}
