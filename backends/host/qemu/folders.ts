// Where virtual machines keep things in a node's home:
//
//   machines/<kind>/<id>/machine.json   the plan, and how the machine ended
//   machines/<kind>/<id>/saved/         while it has no process: its state and its own pages
//   machines/<kind>/<id>/               also its sockets, disks, links to the files that it needs, and qemu.log
import { readdir } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { check } from '../../../actors/protocol/check.js';
import * as field from '../../../actors/protocol/fields.js';
import { ID_PATTERN } from '../../../actors/protocol/subjects.js';
import { unlessMissing } from '../tools.js';

/** A 'template' is a machine that set-up is booting. */
export const MACHINE_KINDS = ['microvm', 'vm', 'template'] as const;
export type MachineKind = (typeof MACHINE_KINDS)[number];

export function machinesFolder(home: string): string {
  return resolve(home, 'machines');
}

/** Root removes this path recursively, so the id is checked here whoever checked it before. */
export function machineFolder(home: string, kind: MachineKind, id: string): string {
  return join(machinesFolder(home), kind, check(field.id, id, 'sandbox id'));
}

/** The folder is made first and removed last, so this is all of them. */
export async function machineIds(home: string, kind: MachineKind): Promise<string[]> {
  const names = (await unlessMissing(readdir(join(machinesFolder(home), kind)))) ?? [];
  return names.filter((id) => ID_PATTERN.test(id)).sort();
}

export async function allMachineFolders(home: string): Promise<string[]> {
  const ofKind = async (kind: MachineKind): Promise<string[]> =>
    (await machineIds(home, kind)).map((id) => machineFolder(home, kind, id));
  return (await Promise.all(MACHINE_KINDS.map(ofKind))).flat();
}
