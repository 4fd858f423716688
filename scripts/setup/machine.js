// What Rollbox needs of a machine and cannot install.
import { spawnSync } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { release } from 'node:os';

const read = (path) => (existsSync(path) ? readFileSync(path, 'utf8') : '');

function isAtLeast(version, major, minor) {
  const [first, second] = version.split('.').map((part) => parseInt(part, 10));
  return first > major || (first === major && second >= minor);
}

/** Built in, loaded, or a module that the first mount will load. */
function hasFilesystem(name) {
  if (read('/proc/filesystems').includes(`\t${name}\n`)) return true;
  return spawnSync('/sbin/modprobe', ['--dry-run', '--quiet', name]).status === 0;
}

export function inspectMachine() {
  const capabilities = BigInt(`0x${/^CapEff:\s*(\w+)/m.exec(read('/proc/self/status'))?.[1] ?? 0}`);
  return {
    platform: process.platform,
    node: process.versions.node,
    kernel: release(),
    root: process.geteuid?.() === 0,
    mayMount: (capabilities & (1n << 21n)) !== 0n,
    erofs: hasFilesystem('erofs'),
    overlay: hasFilesystem('overlay'),
    loop: existsSync('/dev/loop-control'),
    cgroups: /^\S+ \S+ cgroup2? /m.test(read('/proc/self/mounts')),
    seccomp: /^Seccomp:/m.test(read('/proc/self/status')),
    userNamespaces: Number(read('/proc/sys/user/max_user_namespaces')) > 0,
  };
}

export function unmetNeeds(machine) {
  if (machine.platform !== 'linux') {
    return [`Linux, and this is ${machine.platform}. Use a Debian 12 or 13 machine or virtual machine.`];
  }
  return [
    [isAtLeast(machine.node, 20, 10), `Node 20.10 or later, and this is ${machine.node}.`],
    [machine.root, 'root, to mount layers and make cgroups. Run the same command with sudo.'],
    [!machine.root || machine.mayMount, 'CAP_SYS_ADMIN. Inside a container, start that with --privileged.'],
    [
      isAtLeast(machine.kernel, 5, 19),
      `Linux 5.19 or later, for idmapped layers, and this is ${machine.kernel}.`,
    ],
    [machine.erofs, 'the erofs file system. On Ubuntu: apt-get install linux-modules-extra-$(uname -r)'],
    [machine.overlay, 'the overlay file system. Try: modprobe overlay'],
    [machine.loop, 'loop devices (/dev/loop-control). Try: modprobe loop'],
    [machine.cgroups, 'cgroups, v1 or v2, mounted under /sys/fs/cgroup.'],
    [machine.seccomp, 'a kernel with seccomp.'],
    [machine.userNamespaces, 'user namespaces. Try: sysctl user.max_user_namespaces=65536'],
  ].flatMap(([met, need]) => (met ? [] : [need]));
}

export function assertSuitable() {
  const needs = unmetNeeds(inspectMachine());
  if (needs.length > 0) throw new Error(`Rollbox needs:\n${needs.map((need) => `  - ${need}`).join('\n')}`);
}
