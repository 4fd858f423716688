// Under cgroups v2, a cgroup can hand controllers to its children only while it holds no process itself.
import { mkdir, readFile, readdir, rmdir, writeFile } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { isErrno, unlessMissing } from './tools.js';

export const V2_CONTROLLERS = ['cpu', 'memory', 'pids'];

/** Takes the processes of the cgroup that the node was started in. Every limit on them still holds. */
const LEAF = 'rollbox-processes';
const MOVE_ROUNDS = 100;

/** A node that starts from among processes that were moved belongs beside them, not below. */
export function startingCgroup(own: string): string {
  return basename(own) === LEAF ? dirname(own) : own;
}

async function wordsIn(folder: string, file: string): Promise<string[]> {
  return ((await unlessMissing(readFile(join(folder, file), 'utf8'))) ?? '').split(/\s+/).filter(Boolean);
}

/** Processes of an outer pid namespace are listed as 0, which to kill(2) and cgroups means oneself. */
export async function processesIn(folder: string): Promise<number[]> {
  return (await wordsIn(folder, 'cgroup.procs')).map(Number).filter((pid) => pid > 0);
}

async function moveProcesses(from: string, to: string): Promise<void> {
  for (const pid of await processesIn(from)) {
    await unlessMissing(writeFile(join(to, 'cgroup.procs'), String(pid)));
  }
}

function control(folder: string, sign: '+' | '-', controllers: readonly string[]): Promise<void> {
  return writeFile(join(folder, 'cgroup.subtree_control'), controllers.map((name) => sign + name).join(' '));
}

/** Lets the children of `folder` use the controllers. Nothing above `folder` is changed. */
export async function delegate(folder: string, controllers: readonly string[]): Promise<void> {
  const available = await wordsIn(folder, 'cgroup.controllers');
  const missing = controllers.filter((name) => !available.includes(name));
  if (missing.length > 0) {
    throw new Error(
      `The cgroup ${folder} was not given these controllers: ${missing.join(', ')}. Under systemd, start ` +
        'the node with "systemd-run --scope -p Delegate=yes rollbox up". In a container, run it privileged.',
    );
  }
  for (let round = 1; ; round++) {
    try {
      return await control(folder, '+', controllers);
    } catch (error) {
      // A process that forks while it is being moved leaves its child behind, hence the rounds.
      if (!isErrno(error, 'EBUSY') || round === MOVE_ROUNDS) throw error;
    }
    await mkdir(join(folder, LEAF), { recursive: true });
    await moveProcesses(folder, join(folder, LEAF));
  }
}

/** Undoes `delegate`, unless it moved nothing or another cgroup below `folder` may rely on it. */
export async function undelegate(folder: string, controllers: readonly string[]): Promise<void> {
  const entries = (await unlessMissing(readdir(folder, { withFileTypes: true }))) ?? [];
  const children = entries.filter((entry) => entry.isDirectory()).map(({ name }) => name);
  if (children.length !== 1 || children[0] !== LEAF) return;
  for (let round = 1; ; round++) {
    try {
      await control(folder, '-', controllers);
      await moveProcesses(join(folder, LEAF), folder);
      return void (await unlessMissing(rmdir(join(folder, LEAF))));
    } catch (error) {
      if (!isErrno(error, 'EBUSY')) throw error;
      // Another node has just started here, and will do this when it ends.
      if (round === MOVE_ROUNDS) return;
    }
  }
}
