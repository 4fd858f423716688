// Runs test files in a QEMU machine that has Debian's kernel, cgroups v2 alone, and swap. Its root is the base image,
// under this checkout and the host's Node and tools.
import { cp, mkdir, mkdtemp, realpath, rm, truncate, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { basename, dirname, join } from 'node:path';
import type { Test } from 'tap';
import { type Kernel, readModules } from '../../guest/machine/kernel.js';
import { buildPrograms } from '../../host/programs.js';
import { acceleratorArgs } from '../../host/qemu/plan.js';
import { runTool } from '../../host/tools.js';
import { ensureBaseImage } from '../../images/base.js';
import { layerPath, readImage, saveImage } from '../../images/store.js';
import { kernelWords } from '../../microvm/hardware.js';
import { type Kit, openKit } from '../../microvm/kit.js';
import { CHECKOUT, STORE } from './test-backend.js';

/** Debian 12's rclone calls `fusermount`, and later ones `fusermount3`. */
const FUSE_TOOLS = ['rclone', 'fusermount', 'fusermount3'];
/** Those that the backend and its tests call, and `base` may lack. */
const TOOLS = ['crun', 'mkfs.erofs', 'fsck.erofs', 'mke2fs', 'chattr', 'busybox', ...FUSE_TOOLS];
const MODULES = ['virtio_pci', 'virtio_blk', 'erofs', 'overlay', 'ext4', 'loop', 'fuse'];
const SWAP_BYTES = 2 ** 30;

/** The disks are in the order of `disksOf`. */
const INIT = `#!/bin/busybox sh
set -e
export PATH=/bin; /bin/busybox mkdir /proc; /bin/busybox mount -t proc proc /proc; /bin/busybox --install -s /bin
mkdir -p /dev /base /tools /own /root; mount -t devtmpfs dev /dev
for module in /modules/*; do insmod $module; done
until [ -e /dev/vde ]; do sleep 0.1; done
mount -t erofs /dev/vda /base; mount -t erofs /dev/vdb /tools; mount -t ext4 -o nobarrier /dev/vdd /own
mkdir /own/upper /own/work; chmod 1777 /own/tmp
mount -t overlay root -o lowerdir=/tools:/base,upperdir=/own/upper,workdir=/own/work /root
mount -t erofs /dev/vdc /root/checkout/node_modules; mount --bind /own/tmp /root/tmp
mkswap /dev/vde >/dev/null; swapon /dev/vde; ip link set lo up; stty -onlcr
mkdir /dev/pts /dev/shm; ln -s /proc/self/fd /dev/fd
mount --move /dev /root/dev; mount --move /proc /root/proc
exec switch_root /root /bin/bash /start
`;

/** The test starts in a cgroup that holds processes, as in a login. The console speaks TAP. */
const START = `set -e -o pipefail
export PATH=/usr/local/bin:/usr/sbin:/usr/bin HOME=/root ROLLBOX_STORE=/tmp/store TAP_TIMEOUT=0 TAP_COLOR=0
mount -t sysfs sys /sys; mount -t devpts pts /dev/pts; mount -t tmpfs shm /dev/shm
mount -t cgroup2 -o nsdelegate,memory_recursiveprot cgroup /sys/fs/cgroup
echo '+cpu +memory +pids' > /sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/login; echo $$ > /sys/fs/cgroup/login/cgroup.procs
ulimit -n 65536; cd /checkout
while read -r file words; do
  echo "# Subtest: $file $words"
  node "dist/\${file%ts}js" $words </dev/null | tee /report | sed -u '/^TAP version/d; s/^/    /' &&
    grep -q '^# { total: [0-9]*, pass: [1-9]' /report || printf 'not '
  echo "ok $((++count)) - $file $words"
done </jobs
echo "1..$count"
busybox reboot -f
`;

async function makeInitramfs(kernel: Kernel, tree: string): Promise<string> {
  await mkdir(join(tree, 'modules'), { recursive: true });
  await cp('/bin/busybox', join(tree, 'bin/busybox'), { dereference: true });
  await writeFile(join(tree, 'init'), INIT, { mode: 0o755 });
  for (const [index, data] of [...(await readModules(kernel, MODULES)).values()].entries())
    await writeFile(join(tree, 'modules', `${100 + index}.ko`), data);
  await runTool('sh', ['-c', 'cd "$0" && find . | busybox cpio -o -H newc > "$0.cpio"', tree]);
  return `${tree}.cpio`;
}

/** A library keeps the name by which it is asked for. /lib is a link in `base`, which a folder here would hide. */
async function copyProgram(program: string, tree: string): Promise<void> {
  await cp(program, join(tree, 'usr/local/bin', basename(program)), { dereference: true });
  // It fails for a static program.
  const needs = await runTool('sh', ['-c', 'ldd "$0" || true', program]);
  for (const [, library] of needs.matchAll(/=> (\/\S+)/g)) {
    const target = join(tree, await realpath(dirname(library)), basename(library));
    await cp(library, target, { dereference: true });
  }
}

async function gatherTools(tree: string, jobs: readonly string[]): Promise<string> {
  await copyProgram(process.execPath, tree);
  for (const tool of TOOLS)
    await copyProgram((await runTool('sh', ['-c', 'command -v "$0"', tool])).trim(), tree);
  await mkdir(join(tree, 'checkout/node_modules'), { recursive: true });
  // The C sources give the built programs their names.
  const parts = ['package.json', 'dist', 'backends', 'docs'].map((part) => join(CHECKOUT, part));
  await runTool('cp', ['-a', ...parts, join(tree, 'checkout')]);
  await writeFile(join(tree, 'start'), START);
  await writeFile(
    join(tree, 'jobs'),
    jobs.map((job) => `${job}\n`),
  );
  return tree;
}

/** /tmp, with a store that holds `base` and the programs, so that the machine builds nothing. */
async function makeOwnDisk(tree: string): Promise<string> {
  const store = join(tree, 'tmp/store');
  const base = (await readImage(STORE, 'base'))!;
  for (const layer of base.layers)
    await cp(layerPath(STORE, layer), layerPath(store, layer), { dereference: true });
  await saveImage(store, base);
  for (const program of Object.values(await buildPrograms({ store: STORE })))
    await cp(program, join(store, 'programs', basename(program)));
  await runTool('mke2fs', ['-q', '-t', 'ext4', '-O', '^has_journal', '-d', tree, `${tree}.ext4`, '8G']);
  return `${tree}.ext4`;
}

/** As options of QEMU's `-drive`. */
async function disksOf(scratch: string, jobs: readonly string[]): Promise<string[]> {
  const [tools, packages, swap] = ['tools.erofs', 'packages.erofs', 'swap'].map((name) =>
    join(scratch, name),
  );
  await runTool('mkfs.erofs', ['--quiet', tools, await gatherTools(join(scratch, 'tools'), jobs)]);
  await runTool('mkfs.erofs', ['--quiet', packages, await realpath(join(CHECKOUT, 'node_modules'))]);
  await writeFile(swap, '');
  await truncate(swap, SWAP_BYTES);
  const base = layerPath(STORE, (await readImage(STORE, 'base'))!.layers[0]);
  const drive = (path: string): string =>
    `if=virtio,format=raw,cache=unsafe,file.locking=off,file.filename=${path.replaceAll(',', ',,')}`;
  return [
    ...[base, tools, packages].map((path) => `${drive(path)},readonly=on`),
    ...[await makeOwnDisk(join(scratch, 'own')), swap].map(drive),
  ];
}

/**
 * An emulated machine's clock counts its instructions, one to the nanosecond. So the tests need no longer limits,
 * however slow or busy the host is.
 */
function processorOf({ accelerator }: Kit): { args: string[]; words: string[] } {
  if (accelerator === 'kvm') return { args: acceleratorArgs('kvm'), words: kernelWords(null) };
  const args = ['-accel', 'tcg,tb-size=512', '-cpu', 'max,la57=off,erms=off', '-icount', 'shift=0'];
  return { args, words: kernelWords(1_000_000) };
}

/** Each job is a test file from the checkout's root, and perhaps its arguments. They share one machine. */
export async function testUnderV2(t: Test, jobs: readonly string[]): Promise<void> {
  const scratch = await mkdtemp(join(tmpdir(), 'rollbox-v2-'));
  t.teardown(() => rm(scratch, { recursive: true }));
  await ensureBaseImage({ store: STORE });
  const kit = await openKit({ home: scratch, store: STORE }, (message) => t.comment(message));
  const { args, words } = processorOf(kit);
  const hardware = [
    ...['-nodefaults', '-no-user-config', '-display', 'none', '-no-reboot', '-serial', 'stdio', '-m', '3G'],
    ...['-kernel', kit.kernel.image, '-initrd', await makeInitramfs(kit.kernel, join(scratch, 'initramfs'))],
    ...['-append', [...words, 'cgroup_no_v1=all'].join(' ')],
    ...(await disksOf(scratch, jobs)).flatMap((disk) => ['-drive', disk]),
  ];
  const options = { stdio: ['ignore', 'pipe', 'inherit'] as const, buffered: false };
  const results = await t.spawn(kit.toolkit.qemu, [...args, ...hardware], options, 'under cgroups v2');
  t.ok(
    jobs.length > 0 && results?.ok && results.pass === jobs.length,
    'every file ran tests, and all passed',
  );
}
