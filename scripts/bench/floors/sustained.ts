// Creations that are all kept alive: Rollbox, the OCI runtime alone, and Podman.
import { availableParallelism } from 'node:os';
import { say } from '../../cli/print.js';
import type { TemporaryNode } from '../../node/temporary-node.js';
import { figure, percentiles, type Report } from '../overcommit/figures.js';
import { requireRoom, steadyAvailableMb } from '../overcommit/gauges.js';
import { sustained, type Rate } from '../samples.js';
import { withPodman } from '../speed.js';
import { bareCrun } from './bare-crun.js';

export interface SustainedSizes {
  readonly alive: number;
  readonly podmanAlive: number;
  readonly podmanConcurrency: number;
}

const CALLERS = 16 * availableParallelism();
/** As many as a node starts at once. */
const STARTS = 2 * availableParallelism();

export async function measureSustained(node: TemporaryNode, sizes: SustainedSizes): Promise<Report> {
  const { alive, podmanAlive } = sizes;
  requireRoom(node.folder, { memoryMb: 2 * alive + 1024 });
  const client = await node.renew({ sandboxesMax: alive + 100 });
  const model = await client.sandbox();
  await model.stop();
  const { spec } = (await client.history(model.name)).events.find((event) => event.type === 'created')!;
  // Each side waits until the kernel has freed the containers of the one before.
  await steadyAvailableMb();
  const ours = await sustained(alive, CALLERS, () => client.sandbox());
  await node.clear();
  say('Measuring bare crun.');
  await steadyAvailableMb();
  const bare = await bareCrun(node, spec, alive, STARTS).finally(() => node.release());
  say('Measuring Podman.');
  await steadyAvailableMb();
  const podman = await withPodman<Rate>(node, new URL('./sustained-podman.js', import.meta.url), sizes);
  return {
    rollbox: figure(`Rollbox, ${alive} by ${CALLERS} callers`, ours.perSecond, 'a second'),
    ...percentiles('rollbox', ours),
    crun: figure(`bare crun, ${alive} by ${STARTS}`, bare.perSecond, 'a second'),
    ...percentiles('crun', bare),
    podman: figure(`Podman, ${podmanAlive} by ${sizes.podmanConcurrency}`, podman.perSecond, 'a second'),
    ...percentiles('podman', podman),
    overCrun: figure('Rollbox against crun', (100 * ours.perSecond) / bare.perSecond, '%', ['at least', 80]),
    overPodman: figure('Rollbox against Podman', ours.perSecond / podman.perSecond, 'x', ['at least', 4]),
  };
}
