// Under cgroups v2, a cgroup can hand controllers to its children only while it holds no process itself.
import { existsSync } from 'node:fs';
import { mkdir, readFile, readdir, rmdir, writeFile } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { isErrno, runTool, unlessMissing } from './tools.js';

export const V2_CONTROLLERS = ['cpu', 'memory', 'pids'];

/** Takes the processes of the cgroup that the node was started in. Every limit on them still holds. */
const LEAF = 'rollbox-processes';
const ROUNDS = 100;
const OWN_SCOPE = 'systemd-run --scope -p Delegate=yes rollbox up';

const SYSTEMD_SETTINGS: Readonly<Record<string, string>> = {
  cpu: 'CPUWeight=100',
  memory: 'MemoryAccounting=yes',
  pids: 'TasksAccounting=yes',
};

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

async function missingFrom(folder: string, controllers: readonly string[]): Promise<string[]> {
  const available = await wordsIn(folder, 'cgroup.controllers');
  return controllers.filter((name) => !available.includes(name));
}

/** Takes what `systemctl show` prints. A unit that the system's manager does not know has no cgroup there. */
export function endsWithAnyKill(properties: string): boolean {
  return /^ControlGroup=\//m.test(properties) && /^OOMPolicy=(stop|kill)$/m.test(properties);
}

/** By default systemd stops a whole service when any process below it is killed for memory, at whatever limit. */
async function requireSurvival(unit: string): Promise<void> {
  const properties = await runTool('systemctl', ['show', '--property=ControlGroup,OOMPolicy', '--', unit]);
  if (!endsWithAnyKill(properties)) return;
  throw new Error(
    `systemd would stop ${unit}, with the node and all its sandboxes, as soon as one sandbox reached its ` +
      `memory limit. Set Delegate=yes and OOMPolicy=continue on the unit, or start the node with "${OWN_SCOPE}".`,
  );
}

/**
 * systemd gives a unit only the controllers that some setting needs, so a plain service or login has no `cpu`. The
 * cgroups above are systemd's to write, so it is asked. The settings are its defaults, and last until a reboot.
 */
async function askSystemd(folder: string, controllers: readonly string[]): Promise<void> {
  const unit = basename(folder);
  const settings = (await missingFrom(folder, controllers)).flatMap((name) => SYSTEMD_SETTINGS[name] ?? []);
  if (settings.length === 0) return;
  try {
    await runTool('systemctl', ['set-property', '--runtime', '--', unit, ...settings]);
  } catch {
    // The unit is a user manager's, say. The caller reports what is still missing, and how to get it.
    return;
  }
  // systemd answers first and writes the cgroups afterwards.
  for (let round = 0; round < ROUNDS && (await missingFrom(folder, controllers)).length > 0; round++) {
    await delay(100);
  }
}

/** Lets the children of `folder` use the controllers. */
export async function delegate(folder: string, controllers: readonly string[]): Promise<void> {
  if (/\.(service|scope)$/.test(folder) && existsSync('/run/systemd/system')) {
    await requireSurvival(basename(folder));
    await askSystemd(folder, controllers);
  }
  const missing = await missingFrom(folder, controllers);
  if (missing.length > 0) {
    throw new Error(
      `The cgroup ${folder} was not given these controllers: ${missing.join(', ')}. Under systemd, start ` +
        `the node with "${OWN_SCOPE}". In a container, run it privileged.`,
    );
  }
  for (let round = 1; ; round++) {
    try {
      return await control(folder, '+', controllers);
    } catch (error) {
      // A process that forks while it is being moved leaves its child behind, hence the rounds.
      if (!isErrno(error, 'EBUSY') || round === ROUNDS) throw error;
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
      if (!isErrno(error, 'EBUSY') || round === ROUNDS) throw error;
    }
  }
}
