// What every stateful backend must do, at the level of the Backend and Guest ports.
import type { Test } from 'tap';
import type { Backend } from '../../actors/ports/backend.js';
import { adoptionRows } from './adoption-rows.js';
import { backgroundRows } from './background-rows.js';
import { commandRows } from './command-rows.js';
import { diskRows } from './disk-rows.js';
import { Site } from './driver.js';
import { fileRows } from './file-rows.js';
import { lifecycleRows } from './lifecycle-rows.js';
import { pauseRows, restRows } from './pause-rows.js';
import { shellRows } from './shell-rows.js';
import { snapshotRows } from './snapshot-rows.js';
import { wreckingRows } from './wrecking-rows.js';

/** Gives a backend with no sandboxes and an image `base`, and sees to its removal when `t` ends. */
export type OpenBackend = (t: Test) => Backend | Promise<Backend>;

/** The part that needs no command but `echo`, so a simulated backend can pass it too. */
export async function lifecycleContract(t: Test, openBackend: OpenBackend): Promise<void> {
  await t.test('lifecycle', async (t) => lifecycleRows(t, new Site(await openBackend(t))));
  await t.test('rest', async (t) => restRows(t, new Site(await openBackend(t))));
}

/** The whole contract. It wrecks sandboxes on purpose, so it is for backends that really isolate. */
export async function backendContract(t: Test, openBackend: OpenBackend): Promise<void> {
  await lifecycleContract(t, openBackend);
  const groups = {
    commands: commandRows,
    shell: shellRows,
    background: backgroundRows,
    files: fileRows,
    disk: diskRows,
    adoption: adoptionRows,
    pausing: pauseRows,
    snapshots: snapshotRows,
    wrecking: wreckingRows,
  };
  for (const [name, rows] of Object.entries(groups)) {
    await t.test(name, async (t) => rows(t, new Site(await openBackend(t))));
  }
}
