// The start of one cell, as one process that ends by becoming its warden.
import { dirname } from 'node:path';
import { fileURLToPath } from 'node:url';
import type { CellSpec } from '../../actors/ports/cells.js';
import { shortageFile } from '../container/shortage-watch.js';
import { STAGE } from '../container/stage.js';
import type { Site, Workshop } from '../container/workshop.js';
import type { Instruction } from '../host/launcher.js';
import { SANDBOX_IDS } from '../host/layer-mounts.js';
import type { CellCgroups } from './cgroups.js';

const FIRST_FD = 3;
/** Sources other than TypeScript are not copied to dist/. */
const HOOK = fileURLToPath(new URL('../../../backends/fncall/program/sitecustomize.py', import.meta.url));
/** Where the warden puts that file. */
const HOOK_FOLDER = '/dev/shm/hook';
/** Waiting for a disk or a kernel lock is excused only this long in a run, since a program can bring it on itself. */
const BLOCKED_MS_MAX = { local: 10_000, shared: 300_000 };
const DEFAULT_PATH = '/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin';

export interface Launch {
  readonly site: Site;
  readonly host: Workshop['host'];
  readonly warden: string;
  readonly spec: CellSpec;
  readonly cgroups: CellCgroups;
  /** The overlay's `lowerdir`. */
  readonly lower: string;
  /** Some layer is on a shared store. */
  readonly isShared: boolean;
  /** The daemon listens on the socket of this name in that folder. */
  readonly folder: string;
  readonly socket: string;
}

function environmentOf({ image, env, python }: CellSpec): string[] {
  const all: Record<string, string> = { PATH: DEFAULT_PATH, ...image.env, ...env };
  if (python) {
    all.PYTHONPATH = [HOOK_FOLDER, all.PYTHONPATH].filter(Boolean).join(':');
    all.ROLLBOX_PRELOAD = python.preload.join(' ');
  }
  return Object.entries(all).map((pair) => pair.join('='));
}

/** The warden stays in the launcher's cgroup, so whatever replaces the launcher ends it too. */
export function launchInstructions(launch: Launch): Instruction[] {
  const { site, host, spec, cgroups } = launch;
  const descriptors: [option: string, open: Instruction][] = [
    ...cgroups.oomWatched.map((cgroup, at): [string, Instruction] => [
      at === 0 ? '--own-ooms-fd' : '--ooms-above-fd',
      ['count-ooms', cgroup],
    ]),
    ...cgroups.joinFiles.map((file): [string, Instruction] => ['--join-fd', ['open-write', file]]),
    ['--oom-fd', ['open-read', cgroups.oomFile]],
    ['--cpu-fd', ['open-read', cgroups.cpuFile]],
    ['--shortage-fd', ['open-read', shortageFile(site.home)]],
  ];
  const each = (option: string, values: readonly string[]): string[] =>
    values.flatMap((value) => [option, value]);
  const args = [
    ...['--daemon', launch.socket, '--stage', dirname(STAGE.bundle), '--lower', launch.lower],
    ...['--first-id', String(SANDBOX_IDS.first), '--id-count', String(SANDBOX_IDS.count)],
    ...['--user', spec.image.user, '--filter', site.programs.seccomp],
    ...['--blocked-ms-max', String(launch.isShared ? BLOCKED_MS_MAX.shared : BLOCKED_MS_MAX.local)],
    ...descriptors.flatMap(([option], index) => [option, String(FIRST_FD + index)]),
    ...each('--mask', [...host.maskedFiles, ...host.maskedFolders]),
    ...each('--env', environmentOf(spec)),
    ...(spec.python ? ['--hook', HOOK, ...each('--interpreter', spec.python.argv)] : []),
  ];
  return [
    ...cgroups.make(host),
    ...descriptors.map(([, open]) => open),
    ['unshare-mounts'],
    ['enter', launch.folder],
    ['exec', launch.warden, ...args],
  ];
}
