// What all sandboxes share, built once in the launcher's own mount namespace.
//
// Every superblock on the host makes every memory cgroup larger, so the cost of a private /dev, /sys and masks
// would grow with the square of the sandbox count. They are read-only views of one tmpfs instead.
import { join } from 'node:path';
import type { Instruction } from '../host/launcher.js';
import { SANDBOX_IDS } from '../host/layer-mounts.js';
import { RESOLV_CONF } from '../network/addresses.js';

/**
 * Covered by the tmpfs, for the launcher only. It is on every host and can hold neither a home nor a store, and
 * crun can reach it after it has given up root, which is not true of the home.
 */
const ROOT = '/dev/pts';

export const STAGE = {
  layers: join(ROOT, 'l'),
  /** The top read-only layer of every sandbox: mount points, and the files that name the host. */
  skeleton: join(ROOT, 'skeleton'),
  dev: join(ROOT, 'dev'),
  sys: join(ROOT, 'sys'),
  empty: join(ROOT, 'empty'),
  /** The guest's stdin and stdout. crun gives those to the sandbox's root, so the host's own will not do. */
  null: join(ROOT, 'null'),
  /** Each launch mounts a tmpfs here, in a namespace of its own that ends with it. */
  bundle: join(ROOT, 'bundle'),
} as const;

/** The same in every sandbox, so that a rollout's output does not depend on where it ran. */
export const HOST_NAME = 'sandbox';
export const GUEST_PATH = '/dev/init';
/** Numerical libraries read the processor's layout from here. */
export const CPU_FOLDER = '/sys/devices/system/cpu';

const DEVICES = {
  null: [1, 3],
  zero: [1, 5],
  full: [1, 7],
  random: [1, 8],
  urandom: [1, 9],
  tty: [5, 0],
} as const;

const LINKS = {
  fd: '/proc/self/fd',
  stdin: '/proc/self/fd/0',
  stdout: '/proc/self/fd/1',
  stderr: '/proc/self/fd/2',
  ptmx: 'pts/ptmx',
};

const ETC = {
  hostname: `${HOST_NAME}\n`,
  'resolv.conf': RESOLV_CONF,
  hosts: `127.0.0.1\tlocalhost\n127.0.1.1\t${HOST_NAME}\n::1\tlocalhost ip6-localhost ip6-loopback\n`,
};

function folders(parent: string, names: readonly string[]): Instruction[] {
  return names.map((name) => ['folder', join(parent, name), '0755']);
}

function skeleton(): Instruction[] {
  const etc = join(STAGE.skeleton, 'etc');
  const files = Object.entries(ETC).map(([name, text]) => [join(etc, name), text] as const);
  return [
    ...folders(STAGE.skeleton, ['', 'dev', 'proc', 'sys', 'etc']),
    ...files.map(([path, text]): Instruction => ['create', path, text]),
    ...[etc, ...files.map(([path]) => path)].map((path): Instruction => ['own', path, SANDBOX_IDS.first]),
  ];
}

function dev(guestProgram: string): Instruction[] {
  return [
    ...folders(STAGE.dev, ['', 'pts', 'shm']),
    ...Object.entries(DEVICES).map(([name, [major, minor]]): Instruction => {
      return ['device', join(STAGE.dev, name), major, minor];
    }),
    ...Object.entries(LINKS).map(([name, target]): Instruction => ['link', join(STAGE.dev, name), target]),
    // A copy, owned by the host's root: no sandbox holds a file of the store, or can change this one.
    ['copy', guestProgram, join(ROOT, GUEST_PATH), '0755'],
  ];
}

/** `unusedV2` are cgroup v2 mounts beside v1, which crun refuses even with its own cgroup code turned off. */
export function buildStage(guestProgram: string, unusedV2: readonly string[]): Instruction[] {
  return [
    ['unshare-mounts'],
    ...unusedV2.map((top): Instruction => ['unmount', top]),
    ['mount', 'tmpfs', ROOT, 'mode=0755,size=64m'],
    ...folders('/', [STAGE.layers, STAGE.empty, STAGE.bundle]),
    ['device', STAGE.null, ...DEVICES.null],
    ...skeleton(),
    ...dev(guestProgram),
    ...folders(STAGE.sys, ['', 'devices', 'devices/system', 'devices/system/cpu']),
  ];
}
