// Mixed work for a long time, with a look at what the node holds after each round.
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { readNodeFile } from '../../../sdk/home.js';
import { say } from '../../cli/print.js';
import { TemporaryNode } from '../../node/temporary-node.js';
import { figure, type Report } from '../overcommit/figures.js';
import { requireRoom } from '../overcommit/gauges.js';
import { latencyOf } from '../samples.js';
import { holdingsOf, type Holdings } from './holdings.js';
import { borrowStore } from './store.js';
import { calls, gateway, rollout, type Site } from './work.js';

export interface SoakSizes {
  readonly soakTime?: number;
  readonly soakVms: number;
}

const SOAK_MS = 30 * 60_000;
/** Trajectories go soon, so that the disk can level off. Warm cells stay, so that each look finds the same. */
const SETTINGS = { retentionMs: 20_000, sweepMs: 5000, cellIdleMs: 3_600_000 };
const REST_MS = 10_000;
const EACH_ROUND = { containers: 6, children: 2, calls: 20, gateway: 3 };

/** `slack` is how much it may grow and still be flat: heaps and the journal's blocks rise and fall. */
const GAUGES: Record<keyof Holdings, [title: string, unit: string, slack: number]> = {
  daemonMb: ['memory of the daemon', 'MiB', 10],
  natsMb: ['memory of NATS', 'MiB', 10],
  othersMb: ['memory of its other processes', 'MiB', 10],
  processes: ['processes', '', 0],
  descriptors: ['descriptors', '', 0],
  mounts: ['mounts', '', 0],
  loops: ['loop devices', '', 0],
  cgroups: ['cgroups', '', 0],
  diskMb: ['disk of the home and the store', 'MiB', 10],
};

/** The first third is left to caches and heaps. The median of the last is compared with that of the second. */
export function flatness(looks: readonly Holdings[]): Report {
  const third = Math.floor(looks.length / 3);
  if (third === 0)
    throw new Error(`Only ${looks.length} rounds fitted, of three. Give a longer --soak-time.`);
  return Object.fromEntries(
    Object.entries(GAUGES).flatMap(([name, [title, unit, slack]]) => {
      const values = looks.map((look) => look[name as keyof Holdings]);
      const last = latencyOf(values.slice(-third)).p50Ms;
      const growth = last - latencyOf(values.slice(-2 * third, -third)).p50Ms;
      return [
        [name, figure(title, last, unit)],
        [`${name}Growth`, figure('  growth', growth, unit, ['at most', slack])],
      ];
    }),
  );
}

async function round(site: Site, withVm: boolean): Promise<void> {
  const light = async (): Promise<void> => {
    for (let index = 0; index < EACH_ROUND.containers; index++)
      await rollout(site, 'container', EACH_ROUND.children);
    await calls(site, EACH_ROUND.calls);
    for (let index = 0; index < EACH_ROUND.gateway; index++) await gateway(site);
  };
  await Promise.all([light(), withVm ? rollout(site, 'vm', 0) : rollout(site, 'microvm', 1)]);
}

export async function measureSoak(
  outer: TemporaryNode,
  { soakTime = SOAK_MS, soakVms }: SoakSizes,
): Promise<Report> {
  requireRoom(outer.folder, { memoryMb: 3072, diskMb: 4096 });
  const folder = join(outer.folder, 'soak');
  const store = join(folder, 'store');
  await borrowStore(outer.store, store);
  const node = await outer.hold(
    async () => new TemporaryNode(store, folder),
    (made) => made.remove(),
  );
  const client = await node.up(SETTINGS);
  const site = { client, http: readNodeFile(node.home)?.http ?? '', token: node.env.ROLLBOX_TOKEN ?? '' };
  const looks: Holdings[] = [];
  let vms = 0;
  for (const startMs = performance.now(); performance.now() - startMs < soakTime;) {
    const withVm = vms < (soakVms * (performance.now() - startMs)) / soakTime - 0.5;
    await round(site, withVm);
    if (withVm) vms++;
    await client.images.gc();
    await sleep(REST_MS, null, { signal: outer.signal });
    const look = await holdingsOf(node.home, folder);
    looks.push(look);
    const shown = Object.entries(look).map(([name, value]) => `${name} ${Math.round(value as number)}`);
    say(`${Math.round((performance.now() - startMs) / 1000)} s: ${shown.join(', ')}`);
  }
  const { containers, children, gateway: visits } = EACH_ROUND;
  return {
    rounds: figure('rounds', looks.length),
    containers: figure('containers', looks.length * (containers * (1 + children) + visits)),
    calls: figure('calls', looks.length * (EACH_ROUND.calls + visits)),
    microvms: figure('microVMs', 2 * (looks.length - vms)),
    vms: figure('full VMs', vms),
    ...flatness(looks),
  };
}
