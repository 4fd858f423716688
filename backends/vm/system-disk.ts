// The disk that a full VM boots if its image is files and not a disk: Debian's kernel, "base" and systemd.
// It is in the node's cache, like a microVM's template, so that the image is the same on every backend.
import { createHash } from 'node:crypto';
import { existsSync, readFileSync } from 'node:fs';
import { chmod, mkdir, readFile, readdir, rename, rm, stat, utimes, writeFile } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { failure } from '../../actors/protocol/errors.js';
import { DEFAULTS } from '../../actors/protocol/limits.js';
import { makeInitramfs } from '../guest/machine/initramfs.js';
import { type Kernel, ensureKernel } from '../guest/machine/kernel.js';
import { buildPrograms } from '../host/programs.js';
import type { Say } from '../host/qemu/first-use.js';
import type { MachineSite } from '../host/qemu/qemu-process.js';
import { runTool, unlessMissing, withLock } from '../host/tools.js';
import { hostDistribution } from '../images/apt-sources.js';
import { packFolder } from '../images/pack.js';
import { layerPath, resolveImage } from '../images/store.js';
import { buildAgent } from './agent.js';
import { writeBootDisk } from './boot-disk.js';
import type { Kit } from './kit.js';
import { SYSTEMD_RECIPE, makeSystemdFiles } from './systemd-layer.js';

const UNUSED_MS_MAX = 7 * 24 * 3_600_000;

const MODULES = [
  'virtio_net',
  ...['virtio_pci', 'virtio_console', 'virtio_blk', 'virtio_scsi', 'sd_mod', 'virtio_balloon'],
  ...['virtio_input', 'evdev', 'erofs', 'overlay', 'ext4'],
];

/** As the machine sees them. The writable disk comes first. */
export const PARTITIONS = { debian: '/dev/vdb2', systemd: '/dev/vdb3' } as const;

export interface SystemDisk {
  readonly path: string;
  /** The layer of which it has a copy. */
  readonly debian: string;
  /** Its third partition, as a file of its own. */
  readonly systemd: string;
}

/** Under emulation, a busy host would spoil the kernel's own measuring of its clock. */
export function kernelWords(tscKhz: number | null): string[] {
  return [
    ...[
      'console=ttyS1',
      'quiet',
      'loglevel=1',
      'panic=-1',
      'reboot=t',
      'oops=panic',
      'nowatchdog',
      'no_timer_check',
    ],
    ...['rcupdate.rcu_cpu_stall_suppress=1', 'transparent_hugepage=never', 'init_on_alloc=0', 'audit=0'],
    ...['scsi_mod.scan=manual', 'cryptomgr.notests', 'apparmor=0', 'psi=0', 'edd=off', 'i8042.noaux'],
    ...['consoleblank=0', 'systemd.unit=multi-user.target', 'systemd.default_timeout_start_sec=600'],
    // A message of its own would start the journal, which is slow under emulation.
    'systemd.log_level=notice',
    ...(tscKhz === null ? [] : [`tsc_early_khz=${tscKhz}`, 'tsc=reliable', 'mitigations=off']),
  ];
}

/** Copies base's package database into `scratch`, if base is the host's own distribution. Gives its path. */
async function readPackages(site: MachineSite, debian: string, scratch: string): Promise<string> {
  const { launcher, layers } = await site.workshop();
  const host = await hostDistribution();
  await layers.using([debian], ([folder]) => {
    const files = ['usr/lib/os-release', 'var/lib/dpkg/status'].map((file) => join(folder!, file));
    return launcher.run([['exec', 'sh', '-c', '! test -f "$2" || cp "$1" "$2" "$0"', scratch, ...files]]);
  });
  const release = await unlessMissing(readFile(join(scratch, 'os-release'), 'utf8'));
  if (release?.includes(`CODENAME=${host.codename}`)) return join(scratch, 'status');
  throw failure(
    'unsupported',
    `The disk for full VMs is made from "${DEFAULTS.image}", which must be this node's own ${host.id} ${host.codename}. Use a disk image instead.`,
  );
}

interface Parts {
  readonly site: MachineSite;
  readonly kit: Kit;
  readonly kernel: Kernel;
  readonly programs: { readonly init: string; readonly guest: string };
  readonly debian: string;
}

const hashOf = (parts: unknown): string =>
  createHash('sha256').update(JSON.stringify(parts)).digest('hex').slice(0, 16);

async function buildLayer({ site, debian }: Parts, file: string, scratch: string, say: Say): Promise<void> {
  say('Full VM disk: downloading systemd');
  const status = await readPackages(site, debian, scratch);
  await makeSystemdFiles(join(scratch, 'root'), status, scratch);
  await packFolder(join(scratch, 'root'), join(scratch, 'layer'));
  await runTool('sync', [join(scratch, 'layer')]);
  await rename(join(scratch, 'layer'), file);
}

async function buildDisk(
  parts: Parts,
  { path, systemd }: SystemDisk,
  scratch: string,
  say: Say,
): Promise<void> {
  const { site, kit, kernel, programs, debian } = parts;
  say('Full VM disk: writing it');
  const [initramfs, draft] = [join(scratch, 'initramfs'), join(scratch, 'disk')];
  const isEmulated = kit.accelerator === 'emulation';
  const tscKhz = isEmulated ? Number(await runTool(kit.toolkit.keeper, ['tsc-khz'])) : null;
  await writeFile(initramfs, await makeInitramfs(kernel, programs, MODULES));
  const partitions = [layerPath(site.store, debian), systemd];
  await writeBootDisk(
    draft,
    { kernel: kernel.packed, initramfs, kernelWords: kernelWords(tscKhz), partitions },
    scratch,
  );
  await chmod(draft, 0o444);
  await runTool('sync', [draft]);
  await rename(draft, path);
}

/** Takes what interrupted builds left, and disks that are out of use. Their machines have links of their own. */
async function sweep(folder: string, kept: readonly string[]): Promise<void> {
  for (const path of (await readdir(folder)).map((name) => join(folder, name))) {
    const about = await stat(path);
    const isStale = about.isDirectory() || Date.now() - about.mtimeMs > UNUSED_MS_MAX;
    if (isStale && !kept.includes(path)) await rm(path, { recursive: true });
  }
}

/** Quick and silent if it is there. Of several processes at once, one builds and the others wait. */
export async function ensureSystemDisk(site: MachineSite, kit: Kit, say: Say): Promise<SystemDisk> {
  const options = { ...site, onProgress: say };
  const [kernel, init, { guest }, base] = await Promise.all([
    ensureKernel(kit.toolkit.cache, say),
    buildAgent(options),
    buildPrograms(options),
    resolveImage(site.store, DEFAULTS.image, []),
  ]);
  const parts = { site, kit, kernel, programs: { init, guest }, debian: base.layers[0]! };
  const processor = /^model name.*/m.exec(readFileSync('/proc/cpuinfo', 'utf8'))?.[0];
  const folder = join(kit.toolkit.cache, 'system-disks');
  const systemd = join(folder, `${hashOf([parts.debian, SYSTEMD_RECIPE])}.erofs`);
  const sources = [systemd, init, guest].map((path) => basename(path));
  const name = hashOf([sources, kernel.release, MODULES, kernelWords(0), kit.accelerator, processor]);
  const disk = { path: join(folder, `${name}.raw`), debian: parts.debian, systemd };
  const buildOnce = async (): Promise<void> => {
    if (existsSync(disk.path)) return;
    const scratch = join(folder, 'draft');
    await mkdir(folder, { recursive: true });
    await sweep(folder, [systemd]);
    await mkdir(scratch);
    try {
      if (!existsSync(systemd)) await buildLayer(parts, systemd, scratch, say);
      await buildDisk(parts, disk, scratch, say);
    } finally {
      await rm(scratch, { recursive: true, force: true });
    }
  };
  if (!existsSync(disk.path)) {
    say('Building the Debian disk for full VMs. This happens once.');
    await withLock(`${folder}.lock`, buildOnce);
  }
  await utimes(disk.path, new Date(), new Date());
  return disk;
}
