// A user's own Linux disk: Debian with systemd, and the guest installed as the manual says. BIOS and UEFI both boot it.
import { chmod, copyFile, mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { type Kernel, readModules } from '../../guest/machine/kernel.js';
import { runTool } from '../../host/tools.js';
import { layerPath } from '../../images/store.js';
import { installGuest } from '../agent.js';
import { writeBootDisk } from '../boot-disk.js';
import { type SystemDisk, kernelWords } from '../system-disk.js';

const INIT = `#!/bin/busybox sh
export PATH=/bin; /bin/busybox mkdir /proc; /bin/busybox mount -t proc proc /proc; /bin/busybox --install -s /bin
mkdir -p /dev /debian /systemd /own /root; mount -t devtmpfs dev /dev
for module in /modules/*; do insmod $module; done
until disk=$(ls /dev/[sv]da4 2>/dev/null); do sleep 0.1; done; disk=\${disk%4}
mount -t erofs \${disk}2 /debian; mount -t erofs \${disk}3 /systemd; mount -t ext4 \${disk}4 /own
mount -t overlay root -o lowerdir=/systemd:/debian,upperdir=/own/upper,workdir=/own/work /root
exec switch_root /root /usr/lib/systemd/systemd
`;

const MODULES = [
  'virtio_pci',
  'virtio_console',
  'virtio_blk',
  'virtio_net',
  'erofs',
  'overlay',
  'ext4',
  'pvpanic_mmio',
];

export interface LinuxDisk {
  readonly store: string;
  readonly system: SystemDisk;
  readonly kernel: Kernel;
}

async function makeInitramfs({ kernel }: LinuxDisk, scratch: string): Promise<string> {
  const tree = join(scratch, 'initramfs');
  for (const name of ['bin', 'modules']) await mkdir(join(tree, name), { recursive: true });
  await copyFile('/bin/busybox', join(tree, 'bin/busybox'));
  await writeFile(join(tree, 'init'), INIT);
  await chmod(join(tree, 'init'), 0o755);
  const modules = await readModules(kernel, MODULES);
  for (const [index, data] of [...modules.values()].entries())
    await writeFile(join(tree, 'modules', `${100 + index}.ko`), data);
  await runTool('sh', ['-c', 'cd "$0" && find . | busybox cpio -o -H newc > "$0.cpio"', tree]);
  return `${tree}.cpio`;
}

export async function writeLinuxDisk(path: string, disk: LinuxDisk, scratch: string): Promise<void> {
  const { store, system, kernel } = disk;
  const own = join(scratch, 'own');
  await mkdir(join(own, 'work'), { recursive: true });
  await installGuest({ store }, join(own, 'upper'));
  // Without one, systemd would enable every service that it has.
  await writeFile(join(own, 'upper/etc/machine-id'), `${'1'.repeat(32)}\n`);
  await runTool('mke2fs', ['-q', '-t', 'ext4', '-d', own, `${own}.ext4`, '128M']);
  // It hangs at a panic, as most systems do.
  const words = kernelWords(null).filter((word) => word !== 'panic=-1' && !word.startsWith('scsi_mod'));
  const partitions = [layerPath(store, system.debian), system.systemd, `${own}.ext4`];
  const initramfs = await makeInitramfs(disk, scratch);
  await writeBootDisk(path, { kernel: kernel.packed, initramfs, kernelWords: words, partitions }, scratch);
  const script = join(scratch, 'startup.nsh');
  await writeFile(script, `fs0:\r\nlinux.efi initrd=initrd ${words.join(' ')}\r\n`);
  await runTool('mcopy', ['-i', `${path}@@1M`, script, '::startup.nsh']);
  await runTool('mcopy', ['-i', `${path}@@1M`, kernel.packed, '::linux.efi']);
}
