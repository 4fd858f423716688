// One machine's QEMU process, of which it has several in turn if it is paused.
import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import type { Logger } from '../../../actors/ports/world.js';
import { messageOf } from '../../../actors/protocol/errors.js';
import type { CgroupTree } from '../cgroup-tree.js';
import type { Launcher } from '../launcher.js';
import type { LayerMounts } from '../layer-mounts.js';
import { readKernelFile } from '../memory-use.js';
import type { HostTraits, SandboxCgroups } from '../sandbox-cgroups.js';
import { unlessMissing } from '../tools.js';
import { type Saved, launchInstructions, layersOf, socketsOf, stateDescriptor } from './launch.js';
import { loadState } from './migration.js';
import type { MachinePlan } from './plan.js';
import { Qmp } from './qmp.js';
import { dialIn, socketFile } from './sockets.js';
import type { Toolkit } from './toolkit.js';

const SHARED_DEVICES = 'shared-devices';
const LOG_CHARS = 600;
const LOG_WAIT_MS = 2000;

/** What virtual machines share with the node's containers. */
export interface MachineSite {
  readonly home: string;
  readonly store: string;
  readonly tree: CgroupTree;
  readonly logger: Logger;
  workshop(): Promise<{
    readonly launcher: Launcher;
    readonly layers: LayerMounts;
    readonly host: HostTraits;
  }>;
}

/** `containers` is the container backend. */
export function machineSite(
  containers: Pick<MachineSite, 'workshop'> & { readonly site: Pick<MachineSite, 'home' | 'store' | 'tree'> },
  logger: Logger,
): MachineSite {
  const { home, store, tree } = containers.site;
  return { home, store, tree, logger, workshop: () => containers.workshop() };
}

export interface Berth {
  readonly site: MachineSite;
  readonly toolkit: Toolkit;
  readonly folder: string;
  readonly cgroups: SandboxCgroups;
}

/** Of the latest process, which may have ended. */
export function pidOf(folder: string): number {
  return Number(readFileSync(join(folder, 'pid'), 'utf8'));
}

/** The loop devices through which that process reads a shared store. */
export function sharedDevicesOf(folder: string): string[] {
  return readKernelFile(folder, SHARED_DEVICES).split(' ').filter(Boolean);
}

/** The last that an ended QEMU said, and how it ended. */
export async function lastWords(folder: string): Promise<string> {
  for (const deadlineMs = performance.now() + LOG_WAIT_MS; ; await delay(10)) {
    const log = ((await unlessMissing(readFile(join(folder, 'qemu.log'), 'utf8'))) ?? '').trim();
    const isWhole = /^(exit \d+|killed by \w+)$/m.test(log);
    if (isWhole || performance.now() > deadlineMs)
      return log.slice(-LOG_CHARS).replaceAll('\n', '; ') || 'killed';
  }
}

/** Gives a machine that is stopped, with `from` loaded. Its cgroups must not exist. */
export async function startQemu(berth: Berth, plan: MachinePlan, from: Saved | null): Promise<Qmp> {
  const { folder } = berth;
  const { launcher, layers, host } = await berth.site.workshop();
  for (const name of socketsOf(plan)) rmSync(join(folder, socketFile(name)), { force: true });
  const digests = layersOf(plan);
  // QEMU has opened its devices by the time that it answers, and from then on keeps them attached itself.
  return layers.using(digests, async (folders, devices) => {
    const mounted = new Map(digests.map((digest, at) => [digest, { ...devices[at]!, folder: folders[at]! }]));
    const shared = devices.filter((layer) => layer.shared).map(({ device }) => device);
    writeFileSync(join(folder, SHARED_DEVICES), shared.join(' '));
    await launcher.run(launchInstructions({ ...berth, plan, host, from, layers: mounted }));
    let qmp: Qmp | undefined;
    try {
      qmp = await Qmp.over(await dialIn(folder, 'qmp'));
      if (from) await loadState(qmp, stateDescriptor(plan));
      return qmp;
    } catch (error) {
      qmp?.close();
      throw new Error(`${messageOf(error)}; QEMU: ${await lastWords(folder)}`, { cause: error });
    }
  });
}
