// Podman with storage of its own, for a script that is PID 1 of mount and PID namespaces of its own. Podman's
// processes and mounts end with that script, and the fixed paths that Podman writes to are covered.
import { execFile } from 'node:child_process';
import { existsSync, mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';

export type Podman = (...args: string[]) => Promise<string>;

export const BASE_IMAGE = 'localhost/rollbox-base';

/** Every `podman run` of the benchmark has these. */
export const RUN_FLAGS = ['--network=none', '--cgroups=disabled', '--pull=never'];

export async function run(program: string, ...args: string[]): Promise<string> {
  return (await promisify(execFile)(program, args)).stdout.trim();
}

/** Runs `script` in such namespaces, and gives the JSON that it prints. */
export async function runPodmanScript<T>(script: URL, args: string[], signal: AbortSignal): Promise<T> {
  signal.throwIfAborted();
  const running = promisify(execFile)('unshare', [
    ...['--mount', '--pid', '--fork', '--mount-proc', '--kill-child'],
    ...[process.execPath, fileURLToPath(script), ...args],
  ]);
  signal.addEventListener('abort', () => running.child.kill('SIGKILL'));
  return JSON.parse((await running).stdout) as T;
}

/** As `scratchPodman`, with the files of the layer imported as `BASE_IMAGE`. */
export async function podmanWithBase(folder: string, layer: string): Promise<Podman> {
  if (process.pid !== 1) throw new Error('This makes mounts. Run it through "npm run bench" only.');
  const [tree, archive] = [join(folder, 'tree'), join(folder, 'base.tar')];
  mkdirSync(tree, { recursive: true });
  await run('mount', '-t', 'erofs', '-o', 'ro,loop', layer, tree);
  await run('tar', '--numeric-owner', '-C', tree, '-cf', archive, '.');
  await run('umount', tree);
  const podman = await scratchPodman(folder);
  await podman('import', '--quiet', archive, BASE_IMAGE);
  await run('sync', '--file-system', folder);
  return podman;
}

/** For the script itself. All that Podman stores or downloads goes to `folder`. */
export async function scratchPodman(folder: string): Promise<Podman> {
  if (process.pid !== 1) throw new Error('This covers system folders. Run it through "npm run bench" only.');
  for (const path of ['/dev/shm', '/run', '/var/lib', '/etc/cni'].filter(existsSync)) {
    await run('mount', '-t', 'tmpfs', 'tmpfs', path);
  }
  // crun refuses a host that has cgroups v2 beside v1.
  if (existsSync('/sys/fs/cgroup/unified/cgroup.procs')) await run('umount', '/sys/fs/cgroup/unified');
  process.env.TMPDIR = join(folder, 'downloads');
  mkdirSync(process.env.TMPDIR, { recursive: true });
  const settings = [
    ...[`--root=${join(folder, 'root')}`, '--runroot=/run/bench', '--tmpdir=/run/bench-tmp'],
    ...['--runtime=crun', '--cgroup-manager=cgroupfs', '--events-backend=none', '--storage-driver=overlay'],
  ];
  return (...args) => run('podman', ...settings, ...args);
}
