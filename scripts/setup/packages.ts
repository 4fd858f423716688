// System packages. Each is known by a file that it brings, so a program installed some other way counts too.
import { existsSync, readFileSync, rmSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { withApt } from '../../backends/host/apt.js';
import { TOOL_PATH, runTool } from '../../backends/host/tools.js';

/** From a Debian package's name to a program on the PATH, or to an absolute path. */
export type Packages = Readonly<Record<string, string>>;

export const NODE_PACKAGES: Packages = {
  crun: 'crun',
  'nats-server': 'nats-server',
  'erofs-utils': 'mkfs.erofs',
  e2fsprogs: 'mke2fs',
  mmdebstrap: 'mmdebstrap',
  gcc: 'gcc',
  'libc6-dev': '/usr/include/stdio.h',
  'libseccomp-dev': '/usr/include/seccomp.h',
  'util-linux': 'flock',
  mount: 'mount',
  skopeo: 'skopeo',
  'ca-certificates': 'update-ca-certificates',
  'libarchive-dev': '/usr/include/archive.h',
  zstd: 'zstd',
  'xz-utils': 'xz',
  bzip2: 'bzip2',
};
/** Installed when a node gets its first virtual machine. */
export const VM_PACKAGES: Packages = { 'qemu-system-x86': 'qemu-system-x86_64', lz4: 'lz4' };
/** Installed when a node gets its first sandbox with a network. */
export const NETWORK_PACKAGES: Packages = { nftables: 'nft', iproute2: 'ip' };
/** Installed for the first import of a disk. */
export const DISK_PACKAGES: Packages = { 'qemu-utils': 'qemu-img' };
/** Installed when a node gets its first full VM. */
export const FULL_VM_PACKAGES: Packages = {
  ...VM_PACKAGES,
  ...DISK_PACKAGES,
  ovmf: '/usr/share/ovmf/OVMF.fd',
  syslinux: 'syslinux',
  'syslinux-common': '/usr/lib/syslinux/mbr/mbr.bin',
  mtools: 'mformat',
};
export const SQLITE_PACKAGES: Packages = { 'g++': 'g++', make: 'make', python3: 'python3' };
const IMAGE_PACKAGES: Packages = {
  podman: 'podman',
  'docker-registry': 'docker-registry',
  'busybox-static': 'busybox',
};
const SHARED_STORE_PACKAGES: Packages = { rclone: 'rclone', fuse3: 'fusermount3' };
const BASELINE_PACKAGES: Packages = { curl: 'curl', e2fsprogs: 'mkfs.ext4' };
const BROWSER_PACKAGES: Packages = { chromium: 'chromium', iproute2: 'ip' };
export const PYTHON_PACKAGES: Packages = {
  python3: 'python3',
  'python3-pip': '/usr/lib/python3/dist-packages/pip',
};
export const TEST_PACKAGES: Packages = {
  ...FULL_VM_PACKAGES,
  ...BASELINE_PACKAGES,
  ...SHARED_STORE_PACKAGES,
  ...IMAGE_PACKAGES,
  ...BROWSER_PACKAGES,
  ...NETWORK_PACKAGES,
  procps: 'ps',
  ...PYTHON_PACKAGES,
  openssl: 'openssl',
  runc: 'runc',
  runsc: 'runsc',
  'g++': 'g++',
  'python3-numpy': '/usr/lib/python3/dist-packages/numpy',
};
export const BENCH_PACKAGES: Packages = {
  ...PYTHON_PACKAGES,
  ...VM_PACKAGES,
  ...SHARED_STORE_PACKAGES,
  ...IMAGE_PACKAGES,
  ...BASELINE_PACKAGES,
  ...BROWSER_PACKAGES,
};

/** Debian's packages would each start a server that is open to every host, now and at each boot. */
const SERVERS = ['nats-server', 'docker-registry'];

export function missingPackages(packages: Packages): string[] {
  const isThere = (file: string): boolean =>
    file.startsWith('/')
      ? existsSync(file)
      : TOOL_PATH.split(delimiter).some((folder) => existsSync(join(folder, file)));
  return Object.keys(packages).filter((name) => !isThere(packages[name]!));
}

export function usesApt(osRelease: string): boolean {
  return /^ID(_LIKE)?=.*\b(debian|ubuntu)\b/m.test(osRelease);
}

async function withoutServices(servers: readonly string[], install: () => Promise<unknown>): Promise<void> {
  const units = servers.map((name) => `${name}.service`);
  const systemd = units.length > 0 && existsSync('/run/systemd/system');
  if (systemd) await runTool('systemctl', ['mask', '--runtime', ...units]);
  try {
    await install();
  } finally {
    for (const unit of units) rmSync(`/etc/systemd/system/multi-user.target.wants/${unit}`, { force: true });
    if (systemd) await runTool('systemctl', ['unmask', '--runtime', ...units]);
  }
}

function apt(...args: string[]): Promise<string> {
  // needrestart would otherwise restart the machine's services.
  const quiet = ['DEBIAN_FRONTEND=noninteractive', 'NEEDRESTART_SUSPEND=1'];
  return runTool('env', [
    ...quiet,
    'apt-get',
    '-o',
    'DPkg::Lock::Timeout=600',
    '-o',
    'Acquire::Retries=3',
    ...args,
  ]);
}

async function installMissing(packages: Packages, say: (message: string) => void): Promise<void> {
  const missing = missingPackages(packages);
  if (missing.length === 0) return;
  if (!existsSync('/etc/os-release') || !usesApt(readFileSync('/etc/os-release', 'utf8'))) {
    throw new Error(
      `Rollbox installs packages only on Debian and Ubuntu. Install this system's equivalents of: ${missing.join(', ')}.`,
    );
  }
  say(`Installing system packages: ${missing.join(', ')}.`);
  // One broken source fails the update, though the others' lists have arrived.
  await apt('update').catch((error: Error) =>
    say(`Going on with the package lists at hand: ${error.message}`),
  );
  const install = (): Promise<string> =>
    apt('install', '--yes', '--no-install-recommends', '--no-remove', ...missing);
  const servers = SERVERS.filter((name) => missing.includes(name));
  await withoutServices(servers, install);
  const still = missingPackages(packages).map((name) => `${packages[name]} (${name})`);
  if (still.length > 0)
    throw new Error(`apt succeeded, yet ${still.join(', ')} is missing. Reinstall the package.`);
}

export async function ensurePackages(packages: Packages, say: (message: string) => void): Promise<void> {
  if (missingPackages(packages).length > 0) await withApt(() => installMissing(packages, say));
}
