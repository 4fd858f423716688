// The whole start of one sandbox, as one process that ends by becoming the OCI runtime.
import { join } from 'node:path';
import type { Placement } from '../../actors/ports/backend.js';
import type { Instruction } from '../host/launcher.js';
import { SANDBOX_IDS } from '../host/layer-mounts.js';
import type { HostTraits, SandboxCgroups } from '../host/sandbox-cgroups.js';
import { enterDisk } from './disk.js';
import { CHANNEL } from './folders.js';
import { type HostConfig, ROOT_FOLDER, ociConfig } from './oci-config.js';
import { becomeRuntime } from './runtime.js';
import { inheritRoot, lowerFolders } from './snapshot-stack.js';
import { GUEST_PATH, STAGE } from './stage.js';
import { STATE_FILE, firstState } from './state.js';

const FIRST_FD = 3;

/**
 * - volatile: the writable layer dies with the machine anyway, and without this each unmount would sync the disk.
 * - xino: all files show one device, which `find -xdev` and `du -x` rely on.
 * - redirect_dir: a folder of the image can be renamed.
 */
const OVERLAY_OPTIONS = 'upperdir=upper,workdir=work,volatile,xino=on,redirect_dir=on,index=off,metacopy=off';

export interface Launch {
  readonly placement: Pick<Placement, 'incarnation' | 'spec'>;
  readonly folder: string;
  readonly cgroups: SandboxCgroups;
  /** Mounted, bottom to top. */
  readonly layers: readonly string[];
  /** How many of the topmost layers are snapshots. */
  readonly snapshots: number;
  readonly host: HostConfig & HostTraits;
  readonly shortageFile: string;
}

export function launchInstructions({
  placement,
  folder,
  cgroups,
  layers,
  snapshots,
  host,
  shortageFile,
}: Launch): Instruction[] {
  const descriptors: [option: string, open: Instruction][] = [
    ['--channel-fd', ['listen', CHANNEL]],
    // These are found by their numbers, which are OOM_EVENT_FDS.
    ...cgroups.oomWatched.map((cgroup): [string, Instruction] => ['--keep-fd', ['count-ooms', cgroup]]),
    ...cgroups.joinFiles.map((file): [string, Instruction] => ['--join-fd', ['open-write', file]]),
    ['--oom-fd', ['open-read', cgroups.oomFile]],
    ['--cpu-fd', ['open-read', cgroups.cpuFile]],
    ['--user-cpu-fd', ['open-read', cgroups.userCpuFile]],
    ['--memory-fd', ['open-read', join(cgroups.workload.memory, 'memory.stat')]],
    ['--shortage-fd', ['open-read', shortageFile]],
  ];
  const guestArgs = descriptors.flatMap(([option], index) => [option, String(FIRST_FD + index)]);
  const opened = descriptors.map(([, open]) => open);
  const command = [GUEST_PATH, ...guestArgs];
  const { confine } = host.runtime;
  if (confine) {
    const fd = FIRST_FD + opened.length;
    opened.push(['open-read', confine.program], ['open-read', confine.filter]);
    command.unshift(`/proc/self/fd/${fd}`, String(fd), String(fd + 1));
  }
  const config = ociConfig(host, placement.spec, command);
  const lower = lowerFolders(layers, snapshots);
  return [
    ...cgroups.enterAsGuest(),
    ...cgroups.makeWorkload(placement.spec, host),
    // A node that is shielded from the out-of-memory killer must not pass that on.
    ['write', '/proc/self/oom_score_adj', 0],
    ...(placement.spec.priority === 'best-effort' ? [['own-cores'] as const] : []),

    // Relative paths keep the home out of the socket's short address, and out of the sandbox's mount table.
    ['folder', folder, '0700'],
    ['enter', folder],
    ['create', STATE_FILE, firstState(placement.incarnation)],
    ['unshare-mounts'],
    ...enterDisk(placement.spec.diskMb),
    ['folder', 'upper', '0755'],
    ['own', 'upper', SANDBOX_IDS.first],
    ...inheritRoot(layers, snapshots, 'upper'),
    ['folder', 'work', '0700'],

    ['mount', 'tmpfs', STAGE.bundle, 'mode=0755'],
    ['folder', ROOT_FOLDER, '0755'],
    ['overlay', ROOT_FOLDER, `lowerdir=${lower},${OVERLAY_OPTIONS}`, SANDBOX_IDS.first],
    ['create', join(STAGE.bundle, 'config.json'), JSON.stringify(config)],

    ['enter', folder],
    ...opened,
    ['stdio', STAGE.null],
    ['enter', STAGE.bundle],
    ...becomeRuntime(host.runtime, opened.length),
  ];
}
