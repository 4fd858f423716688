// What the OCI runtime is told: the namespaces, mounts and privileges of a sandbox. Limits are not its job here.
import { existsSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { SandboxSpec } from '../../actors/protocol/options.js';
import { SANDBOX_IDS } from '../host/layer-mounts.js';
import type { Runtime } from './runtime.js';
import { CPU_FOLDER, HOST_NAME, STAGE } from './stage.js';

export const ROOT_FOLDER = join(STAGE.bundle, 'root');

/** Enough for sudo and package managers. They hold only over what the sandbox's user namespace owns. */
export const CAPABILITIES = [
  ...['AUDIT_WRITE', 'CHOWN', 'DAC_OVERRIDE', 'FOWNER', 'FSETID', 'KILL', 'NET_BIND_SERVICE'],
  ...['SETFCAP', 'SETGID', 'SETPCAP', 'SETUID', 'SYS_CHROOT'],
].map((name) => `CAP_${name}`);

const NAMESPACES = ['user', 'mount', 'pid', 'network', 'ipc', 'uts', 'cgroup'];

/** These tell of the host or of other sandboxes, or block a reader for ever. */
const MASKED_FILES = [
  ...['cmdline', 'kallsyms', 'kcore', 'key-users', 'keys', 'kmsg', 'kpagecgroup', 'kpagecount', 'kpageflags'],
  ...['interrupts', 'latency_stats', 'sched_debug', 'sysrq-trigger', 'timer_list', 'timer_stats'],
];
const MASKED_FOLDERS = ['acpi', 'asound', 'bus', 'fs', 'scsi'];

const OPEN_FILES_MAX = 65_536;

/** The part of the configuration that depends on the host alone. */
export interface HostConfig {
  readonly runtime: Runtime;
  readonly seccomp: string;
  readonly rlimits: readonly object[];
  readonly maskedFiles: readonly string[];
  readonly maskedFolders: readonly string[];
  readonly cpuFolders: readonly string[];
}

export async function readHostConfig(seccompFile: string, runtime: Runtime): Promise<HostConfig> {
  const limits = await readFile('/proc/self/limits', 'utf8');
  // A hard limit cannot always be raised, so the node's own is the ceiling.
  const rlimit = (type: string, label: string, wanted: number): object => {
    const hard = new RegExp(`^${label} +\\S+ +(\\d+)`, 'm').exec(limits)?.[1];
    const value = Math.min(wanted, Number(hard ?? Infinity));
    return { type, soft: value, hard: value };
  };
  const present = (names: string[]): string[] => names.map((name) => `/proc/${name}`).filter(existsSync);
  return {
    runtime,
    seccomp: await readFile(seccompFile, 'base64'),
    rlimits: [
      rlimit('RLIMIT_NOFILE', 'Max open files', OPEN_FILES_MAX),
      // Exactly 1 also keeps the kernel from piping a dump to the host's crash handler. 0 does not.
      rlimit('RLIMIT_CORE', 'Max core file size', 1),
    ],
    maskedFiles: present(MASKED_FILES),
    maskedFolders: present(MASKED_FOLDERS),
    cpuFolders: [CPU_FOLDER].filter(existsSync),
  };
}

/** Shared memory counts against the memory limit. Full, it must leave room for the command that clears it. */
export function sharedMemoryMb(memoryMb: number): number {
  return Math.floor(memoryMb / 2);
}

function view(source: string, destination: string): object {
  return { destination, type: 'bind', source, options: ['bind', 'ro', 'nosuid'] };
}

function fresh(type: string, destination: string, ...options: string[]): object {
  return { destination, type, source: type, options: ['nosuid', ...options] };
}

export function ociConfig(
  host: HostConfig,
  { memoryMb, diskMb }: Pick<SandboxSpec, 'memoryMb' | 'diskMb'>,
  command: readonly string[],
): object {
  const ids = [{ containerID: 0, hostID: SANDBOX_IDS.first, size: SANDBOX_IDS.count }];
  const sharedKiB = Math.min(sharedMemoryMb(memoryMb), diskMb ?? Infinity) * 1024;
  const { confine } = host.runtime;
  const isCrun = host.runtime.kind === 'crun';
  const masks = [
    ...host.maskedFiles.map((file) => view(join(STAGE.dev, 'null'), file)),
    ...host.maskedFolders.map((folder) => view(STAGE.empty, folder)),
  ];
  const granted = confine ? [...CAPABILITIES, 'CAP_SYS_ADMIN'] : CAPABILITIES;
  return {
    ociVersion: '1.0.2',
    hostname: HOST_NAME,
    root: { path: ROOT_FOLDER },
    process: {
      args: command,
      // Without HOME, crun would read the image's /etc/passwd.
      env: ['HOME=/'],
      cwd: '/',
      user: { uid: 0, gid: 0, umask: 0o022 },
      capabilities: { bounding: granted, effective: granted, permitted: granted },
      rlimits: host.rlimits,
      // sudo needs set-user-id to work.
      noNewPrivileges: false,
    },
    mounts: [
      fresh('proc', '/proc', 'nodev', 'noexec'),
      view(STAGE.dev, '/dev'),
      fresh('devpts', '/dev/pts', 'noexec', 'newinstance', 'ptmxmode=0666', 'mode=0620', 'gid=5', 'max=256'),
      fresh('tmpfs', '/dev/shm', 'nodev', 'mode=1777', `size=${sharedKiB}k`, `nr_inodes=${sharedKiB / 4}`),
      view(STAGE.sys, '/sys'),
      ...host.cpuFolders.map((folder) => view(folder, folder)),
      ...(isCrun ? masks : []),
    ],
    linux: {
      namespaces: NAMESPACES.map((type) => ({ type })),
      uidMappings: ids,
      gidMappings: ids,
      // runc lets nothing be mounted below /proc but its own masks, which cost a file system for each folder.
      maskedPaths: isCrun ? [] : [...host.maskedFiles, ...host.maskedFolders],
      readonlyPaths: ['/proc/sys'],
      // crun reads the annotation only if this section is there.
      seccomp: confine ? undefined : { defaultAction: 'SCMP_ACT_KILL' },
    },
    annotations: confine ? {} : { 'run.oci.seccomp_bpf_data': host.seccomp },
  };
}
