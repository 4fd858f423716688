// What overcommit can rely on here, found by trying it on the sandbox that `diagnose` has started.
import { dirname } from 'node:path';
import type { Backend, Host } from '../../actors/ports/backend.js';
import { messageOf } from '../../actors/protocol/errors.js';
import { Launcher } from '../host/launcher.js';
import { readKernelFile } from '../host/memory-use.js';
import { buildPrograms } from '../host/programs.js';
import type { SandboxCgroups } from '../host/sandbox-cgroups.js';
import type { Finding } from './diagnose.js';

const CORE_SCHEDULING: Readonly<Record<string, string>> = {
  on: 'in force: a best-effort sandbox shares no core with other work',
  needless: 'not needed: no core has two threads',
  absent: 'not in this kernel: best-effort work can slow other work on the second thread of its core',
};

/** A node works without swap, so its absence is no failure. */
function swap(host: Host): Finding {
  const { swapTotalMb, swapFreeMb } = host.measure();
  const detail =
    swapTotalMb > 0
      ? `${swapTotalMb} MiB, of which ${swapFreeMb} are free`
      : 'none: idle and paused sandboxes keep their memory and give back only file cache, so a shortage ends in ' +
        'evictions. "rollbox up --swap SIZE" adds some';
  return { name: 'swap', ok: true, detail };
}

async function freezer(backend: Backend, id: string, cgroups: SandboxCgroups): Promise<Finding> {
  try {
    await backend.freeze(id);
    if (!cgroups.freezer.isOn) throw new Error('the sandbox did not freeze');
    await backend.thaw(id, false);
    return { name: 'freezer', ok: true, detail: 'in force: a sandbox was frozen and thawed' };
  } catch (error) {
    const advice = 'Mount the freezer cgroup at /sys/fs/cgroup/freezer, or boot with cgroups v2.';
    return { name: 'freezer', ok: false, detail: messageOf(error), advice };
  }
}

function idleClass(cgroups: SandboxCgroups): Finding {
  const name = 'idle class';
  if (readKernelFile(dirname(cgroups.workload.cpu), 'cpu.idle').trim() === '1') {
    return { name, ok: true, detail: 'in force for best-effort sandboxes (cpu.idle)' };
  }
  const advice = 'Use a kernel with CONFIG_FAIR_GROUP_SCHED.';
  return { name, ok: false, detail: 'best-effort work competes as an equal', advice };
}

async function coreScheduling(store: string): Promise<Finding> {
  const launcher = await Launcher.start((await buildPrograms({ store })).launcher, []);
  const answer = await launcher.run([['own-cores']]).finally(() => launcher.close());
  return { name: 'core scheduling', ok: true, detail: CORE_SCHEDULING[answer] ?? answer };
}

/** The sandbox `id` must be best-effort. */
export async function overcommitFindings(
  backend: Backend & { readonly host: Host },
  id: string,
  cgroups: SandboxCgroups,
  store: string,
): Promise<Finding[]> {
  return [
    swap(backend.host),
    await freezer(backend, id, cgroups),
    idleClass(cgroups),
    await coreScheduling(store),
  ];
}
