// What every stateful backend must do, at the level of the Backend and Guest ports.
import type { Test } from 'tap';
import type { Backend } from '../../actors/ports/backend.js';
import { adoptionRows } from './adoption-rows.js';
import { backgroundRows } from './background-rows.js';
import { commandRows } from './command-rows.js';
import { diskRows } from './disk-rows.js';
import { type Group, Site } from './driver.js';
import { fileRows } from './file-rows.js';
import { lifecycleRows } from './lifecycle-rows.js';
import { pauseRows, restRows } from './pause-rows.js';
import { portRows } from './port-rows.js';
import { shellRows } from './shell-rows.js';
import { snapshotRows } from './snapshot-rows.js';
import { wreckingRows } from './wrecking-rows.js';

const GROUPS = {
  lifecycle: lifecycleRows,
  rest: restRows,
  commands: commandRows,
  shell: shellRows,
  background: backgroundRows,
  ports: portRows,
  files: fileRows,
  disk: diskRows,
  adoption: adoptionRows,
  pausing: pauseRows,
  snapshots: snapshotRows,
  wrecking: wreckingRows,
};
type GroupName = keyof typeof GROUPS;

/** Where the whole would take too long for one file, each of these has its own. */
export const PARTS = {
  commands: ['commands'],
  sessions: ['shell', 'background', 'ports', 'adoption'],
  files: ['files', 'disk'],
  life: ['lifecycle', 'rest', 'pausing'],
  snapshots: ['snapshots'],
  wrecking: ['wrecking'],
} satisfies Record<string, GroupName[]>;

/** Gives a backend with no sandboxes and an image `base`, and sees to its removal when `t` ends. */
export type OpenBackend = (t: Test) => Backend | Promise<Backend>;

/** It wrecks sandboxes on purpose, so it is for backends that really isolate. */
export async function backendContract(
  t: Test,
  openBackend: OpenBackend,
  groups: readonly GroupName[],
): Promise<void> {
  for (const name of groups) await t.test(name, async (t) => GROUPS[name](t, new Site(await openBackend(t))));
}

/** The part that needs no command but `echo`, so a simulated backend can pass it too. */
export function lifecycleContract(t: Test, openBackend: OpenBackend): Promise<void> {
  return backendContract(t, openBackend, ['lifecycle', 'rest']);
}

/** By group, how the names of some rows begin. */
export type Choice = Partial<Record<GroupName, readonly string[]>>;

/** Runs the chosen rows as they are, and fails if one of them does not exist. */
export async function chosenRows(t: Test, site: Site, choice: Choice): Promise<void> {
  for (const [name, beginnings] of Object.entries(choice)) {
    await t.test(name, async (t) => {
      const unseen = new Set(beginnings);
      const test = (row: string, run: (t: Test) => Promise<void>): unknown => {
        const beginning = beginnings.find((words) => row.startsWith(words));
        unseen.delete(beginning);
        return beginning && t.test(row, run);
      };
      await GROUPS[name as GroupName]({ test, teardown: (undo) => t.teardown(undo) } as Group, site);
      t.same([...unseen], [], 'every chosen row exists');
    });
  }
}
