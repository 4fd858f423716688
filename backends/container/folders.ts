// Where the container backend keeps things in a node's home:
//
//   containers/cgroups.json       where the home's cgroups are
//   containers/shortage           until when the node counts as short of memory
//   containers/loops/             which loop device holds each layer
//   containers/sandboxes/<id>/    state.json, the guest's socket, and the writable layer
import { readdir } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { check } from '../../actors/protocol/check.js';
import * as field from '../../actors/protocol/fields.js';
import { ID_PATTERN } from '../../actors/protocol/subjects.js';
import { unlessMissing } from '../host/tools.js';

export const CHANNEL = 'channel';

export function backendFolder(home: string): string {
  return resolve(home, 'containers');
}

/** The home of the sandbox that `diagnose` tries, apart from any node that is running. */
export function probeHome(home: string): string {
  return resolve(home, 'doctor');
}

export function sandboxesFolder(home: string): string {
  return join(backendFolder(home), 'sandboxes');
}

/** Root removes this path recursively, so the id is checked here whoever checked it before. */
export function sandboxFolder(home: string, id: string): string {
  return join(sandboxesFolder(home), check(field.id, id, 'sandbox id'));
}

export async function idsWithFolders(home: string): Promise<string[]> {
  return ((await unlessMissing(readdir(sandboxesFolder(home)))) ?? []).filter((id) => ID_PATTERN.test(id));
}

/** Node's own rm fails on a tree deeper than PATH_MAX, which a workload can make. */
export function removalCommand(folder: string): ['rm', ...string[]] {
  return ['rm', '-rf', '--one-file-system', '--', folder];
}
