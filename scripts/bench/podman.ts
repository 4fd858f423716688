// Podman's side of the benchmark: podman.js FOLDER LAYER SIZES prints its figures as JSON.
//
// It runs as PID 1 of mount and PID namespaces of its own. Podman's processes and mounts end with it, and the
// fixed paths that Podman writes to are covered.
import { execFile } from 'node:child_process';
import { existsSync, mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { inBurst, oneByOne, type Figures, type Sizes } from './samples.js';

const IMAGE = 'localhost/rollbox-base';
const [folder = '', layer = '', sizesJson = ''] = process.argv.slice(2);
const sizes = JSON.parse(sizesJson) as Sizes;
if (process.pid !== 1) throw new Error('This covers system folders. Run it through "npm run bench" only.');

async function run(program: string, ...args: string[]): Promise<string> {
  return (await promisify(execFile)(program, args)).stdout.trim();
}

function podman(...args: string[]): Promise<string> {
  const settings = ['--runtime=crun', '--cgroup-manager=cgroupfs', '--events-backend=none'];
  return run(
    'podman',
    `--root=${join(folder, 'root')}`,
    '--runroot=/run/bench',
    '--tmpdir=/run/bench-tmp',
    ...settings,
    '--storage-driver=overlay',
    ...args,
  );
}

function podmanRun(mode: string, ...command: string[]): Promise<string> {
  return podman('run', mode, '--network=none', '--cgroups=disabled', '--pull=never', IMAGE, ...command);
}

const [tree, archive] = [join(folder, 'tree'), join(folder, 'base.tar')];
mkdirSync(tree, { recursive: true });
await run('mount', '-t', 'erofs', '-o', 'ro,loop', layer, tree);
await run('tar', '--numeric-owner', '-C', tree, '-cf', archive, '.');
await run('umount', tree);

for (const path of ['/dev/shm', '/run', '/var/lib', '/etc/cni'].filter(existsSync)) {
  await run('mount', '-t', 'tmpfs', 'tmpfs', path);
}
// crun refuses a host that has cgroups v2 beside v1.
if (existsSync('/sys/fs/cgroup/unified/cgroup.procs')) await run('umount', '/sys/fs/cgroup/unified');

await podman('import', '--quiet', archive, IMAGE);
await run('sync', '--file-system', folder);

const create = await oneByOne(sizes.creates, () => podmanRun('--rm', 'true'));
const container = await podmanRun('--detach', 'sleep', 'infinity');
const exec = await oneByOne(sizes.execs, () => podman('exec', container, 'true'));
const burst = await inBurst(sizes.burst, sizes.podmanConcurrency, () =>
  podmanRun('--detach', 'sleep', 'infinity'),
);
console.log(JSON.stringify({ create, exec, burst } satisfies Figures));
