// Says which isolation and limits are in force, by starting a sandbox and looking at it from both sides.
import { existsSync } from 'node:fs';
import { mkdir, readFile, rm } from 'node:fs/promises';
import { release } from 'node:os';
import { dirname, join } from 'node:path';
import type { Backend } from '../../actors/ports/backend.js';
import { SILENT } from '../../actors/ports/world.js';
import { messageOf } from '../../actors/protocol/errors.js';
import { DEFAULTS } from '../../actors/protocol/limits.js';
import { type CgroupTree, findTree } from '../host/cgroup-tree.js';
import { counter, ownHierarchies } from '../host/hierarchies.js';
import { SANDBOX_IDS } from '../host/layer-mounts.js';
import { buildPrograms, localPlace } from '../host/programs.js';
import { SandboxCgroups, swapLimitFile } from '../host/sandbox-cgroups.js';
import { withLock } from '../host/tools.js';
import { hasBaseImage } from '../images/base.js';
import { noteStore } from '../images/store-mount.js';
import { removeEverything } from './cleanup.js';
import { overcommitFindings } from './diagnose-overcommit.js';
import { backendFolder, probeHome } from './folders.js';
import { CAPABILITIES } from './oci-config.js';
import { type ContainerOptions, openContainerBackend } from './open.js';
import { identifyRuntime } from './runtime.js';

export interface Finding {
  readonly name: string;
  readonly ok: boolean;
  readonly detail: string;
  /** Only if not ok. */
  readonly advice?: string;
}

const PROBE = { id: 'probe', cpus: 0.5, memoryMb: 64, diskMb: 16, processesMax: 32 };
const SET_UP = 'Run "rollbox up" as root, which sets up what is missing.';
const REPORT =
  'Do not run untrusted code here. Update the OCI runtime and the kernel, and report this if it stays.';

const LOOK_AROUND = `grep -E '^(Seccomp|CapBnd):' /proc/self/status
read inside outside count < /proc/self/uid_map; echo "Root: $outside"
echo "Routes: $(tail -n +2 /proc/net/route | wc -l)"
echo "Unmasked: $(find /proc/kpagecgroup /proc/keys /proc/cmdline -type f 2>/dev/null | wc -l)"
echo "Disk: $(df -m --output=avail / | tail -1)"
echo "Joined: $(grep -c workloads/ /proc/self/cgroup)"`;

function finding(name: string, ok: boolean, detail: string, advice: string): Finding {
  return ok ? { name, ok, detail } : { name, ok, detail, advice };
}

/** Not ok if `look` throws. */
function attempt(name: string, advice: string, look: () => Promise<string>): Promise<Finding> {
  return look().then(
    (detail) => finding(name, true, detail, advice),
    (error: unknown) => finding(name, false, messageOf(error), advice),
  );
}

async function prerequisites(home: string, store: string, ociRuntime?: string): Promise<Finding[]> {
  const [major = 0, minor = 0] = release().split('.').map(Number);
  const uid = process.geteuid?.();
  return [
    finding('root', uid === 0, `running as user ${uid}`, 'Run Rollbox with sudo.'),
    finding(
      'kernel',
      major > 5 || (major === 5 && minor >= 19),
      `Linux ${release()}`,
      'Overlays on idmapped layers need Linux 5.19. On Ubuntu 22.04, install linux-generic-hwe-22.04.',
    ),
    await attempt('OCI runtime', SET_UP, async () => (await identifyRuntime(ociRuntime)).version),
    await attempt('cgroups', 'Mount cgroups at /sys/fs/cgroup.', async () => {
      const { version, own } = ownHierarchies();
      return `v${version}, below ${own.memory}`;
    }),
    await attempt(
      'programs',
      SET_UP,
      async () => `in ${dirname((await buildPrograms({ store, home })).guest)}`,
    ),
    await attempt('base image', SET_UP, async () => {
      if (!(await hasBaseImage(store))) throw new Error(`missing from ${store}, or out of date`);
      return `in ${store}`;
    }),
  ];
}

async function lookInside(backend: Backend): Promise<string> {
  const { id, ...limits } = PROBE;
  const { idleTimeoutMs, lifetimeMs, outputBytesMax } = DEFAULTS;
  const image = await backend.resolve(DEFAULTS.image, []);
  const guest = await backend.create({
    id,
    incarnation: 1,
    spec: {
      backend: 'container',
      image,
      ...limits,
      env: {},
      shellInit: '',
      idleTimeoutMs,
      lifetimeMs,
      priority: 'best-effort',
      pauseAfterMs: null,
      pausedTimeoutMs: lifetimeMs,
    },
    onGone: () => {},
  });
  const end = await guest.run(1, {
    ...{ kind: 'exec', command: LOOK_AROUND, timeoutMs: 60_000, cpuTimeoutMs: null, outputBytesMax },
    ...{ cwd: null, env: {}, user: null, stdin: null, keepStdinOpen: false, mergeStderr: true },
  });
  const text = end.kind === 'command' ? Buffer.from(end.stdout).toString() : '';
  if (!text.includes('Joined:')) throw new Error(`a command in the sandbox failed: ${text}`);
  return text.replaceAll('\t', ' ');
}

function isolation(inside: string): Finding[] {
  const [root, routes] = [counter(inside, 'Root'), counter(inside, 'Routes')];
  const bounding = BigInt(`0x${/^CapBnd: (\w+)/m.exec(inside)?.[1]}`);
  const capabilities = bounding.toString(2).replaceAll('0', '').length;
  const [mode, unmasked] = [counter(inside, 'Seccomp'), counter(inside, 'Unmasked')];
  return [
    finding('user namespace', root === SANDBOX_IDS.first, `a sandbox's root is host user ${root}`, REPORT),
    finding('seccomp', mode === 2, mode === 2 ? 'a filter is in force' : 'no filter', REPORT),
    finding('capabilities', capabilities === CAPABILITIES.length, `${capabilities} are kept`, REPORT),
    finding(
      'masked paths',
      unmasked === 0,
      `${unmasked} of the host's /proc files tried are visible`,
      REPORT,
    ),
    finding('network', routes === 0, routes === 0 ? 'loopback only' : `${routes} routes out`, REPORT),
  ];
}

async function limits(tree: CgroupTree, joined: boolean): Promise<Finding[]> {
  const { workload } = new SandboxCgroups(tree, PROBE.id);
  const [memoryFile, cpuFile] =
    tree.version === 1 ? ['memory.limit_in_bytes', 'cpu.cfs_quota_us'] : ['memory.max', 'cpu.max'];
  const limit = async (name: string, folder: string, file: string): Promise<Finding> => {
    const value = parseInt(await readFile(join(folder, file), 'utf8'));
    const ok = joined && value > 0 && Number.isSafeInteger(value);
    return finding(name, ok, `${ok ? 'in force' : 'not in force'} (${file})`, REPORT);
  };
  const accounted = existsSync(join(workload.memory, swapLimitFile(tree.version)));
  const hasSwap = counter(await readFile('/proc/meminfo', 'utf8'), 'SwapTotal') > 0;
  const unaccounted = hasSwap ? 'swap is on, and not counted by cgroup' : 'the host has no swap';
  return [
    await limit('memory limit', workload.memory, memoryFile),
    finding(
      'swap limit',
      accounted || !hasSwap,
      accounted ? 'swap adds nothing to the memory limit' : unaccounted,
      'Boot with swapaccount=1, or turn swap off.',
    ),
    await limit('CPU limit', workload.cpu, cpuFile),
    await limit('process limit', workload.pids, 'pids.max'),
  ];
}

function diskLimit(freeMb: number): Finding {
  const ok = freeMb > 0 && freeMb <= PROBE.diskMb + 1;
  return finding('disk limit', ok, ok ? 'in force (ext4 on a loop device)' : 'not in force', REPORT);
}

/** Also clears what an interrupted probe has left. */
async function probe(home: string, store: string, ociRuntime?: string): Promise<Finding[]> {
  await removeEverything({ home, logger: SILENT });
  let backend;
  try {
    backend = await openContainerBackend({ home, store, ociRuntime, logger: SILENT });
    const inside = await lookInside(backend);
    const tree = await findTree(backendFolder(home), ownHierarchies());
    return [
      ...isolation(inside),
      ...(await limits(tree, counter(inside, 'Joined') > 0)),
      diskLimit(counter(inside, 'Disk')),
      ...(await overcommitFindings(
        backend,
        PROBE.id,
        new SandboxCgroups(tree, PROBE.id),
        localPlace(store, home),
      )),
    ];
  } finally {
    await backend?.close();
    await removeEverything({ home, logger: SILENT });
    await rm(home, { recursive: true, force: true });
  }
}

export async function diagnose({
  home,
  store,
  ociRuntime,
}: Pick<ContainerOptions, 'home' | 'store' | 'ociRuntime'>): Promise<Finding[]> {
  await noteStore(home, store);
  const before = await prerequisites(home, store, ociRuntime);
  if (!before.every(({ ok }) => ok)) {
    return [...before, finding('sandbox', false, 'none was tried', 'Put right what is missing above.')];
  }
  let inForce: Finding[] = [];
  const started = await attempt(
    'sandbox',
    'Unless the cause is named above: the kernel needs EROFS, ext4, loop devices, overlays and user namespaces (on Ubuntu, linux-modules-extra has ' +
      'EROFS). ROLLBOX_HOME must be on a local file system such as ext4 or XFS, not on an overlay or NFS.',
    async () => {
      await mkdir(home, { recursive: true, mode: 0o700 });
      inForce = await withLock(`${probeHome(home)}.lock`, () => probe(probeHome(home), store, ociRuntime));
      return 'a container started and ran a command';
    },
  );
  return [...before, started, ...inForce];
}
