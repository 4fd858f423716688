// Rollbox against Podman, on one machine in one run.
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { DEFAULTS } from '../../actors/protocol/limits.js';
import { layerPath, resolveImage } from '../../backends/images/store.js';
import type { Client, Sandbox } from '../../sdk/index.js';
import { say, table } from '../cli/print.js';
import type { TemporaryNode } from '../node/temporary-node.js';
import { inBurst, oneByOne, type Figures, type Latency, type Sizes } from './samples.js';
import { runPodmanScript } from './scratch-podman.js';

/** How many times faster than Podman each must be. */
const TARGETS = { create: 5, exec: 15, burst: 4 };
const TITLES = { create: 'create + first command', exec: 'exec', burst: 'burst of creations' };

async function runTrue(box: Sandbox): Promise<Sandbox> {
  const { ok, outcome, stderr } = await box.exec(['true']);
  if (!ok) throw new Error(`"true" failed in a sandbox (${outcome}): ${stderr}`);
  return box;
}

async function measureRollbox(client: Client, sizes: Sizes): Promise<Figures> {
  const labels = { job: 'bench' };
  const create = await oneByOne(
    sizes.creates,
    async () => runTrue(await client.sandbox()),
    (box) => box.stop(),
  );
  const box = await client.sandbox({ labels });
  const exec = await oneByOne(sizes.execs, () => runTrue(box));
  const burst = await inBurst(sizes.burst, Infinity, () => client.sandbox({ labels }));
  await client.stop({ labels });
  // Podman gets an idle machine too.
  const [node] = (await client.status()).nodes;
  while (node && (await client.drain(node.node)).sandboxes > 0) await sleep(200);
  return { create, exec, burst };
}

async function measurePodman({ folder, store, signal }: TemporaryNode, sizes: Sizes): Promise<Figures> {
  const [layer, ...more] = (await resolveImage(store, DEFAULTS.image, [])).layers;
  if (!layer || more.length > 0) throw new Error('The benchmark needs a base image of one layer.');
  const args = [join(folder, 'podman'), layerPath(store, layer), JSON.stringify(sizes)];
  return runPodmanScript(new URL('./podman.js', import.meta.url), args, signal);
}

function compare(rollbox: Figures, podman: Figures): Record<keyof Figures, number> {
  return {
    create: podman.create.p50Ms / rollbox.create.p50Ms,
    exec: podman.exec.p50Ms / rollbox.exec.p50Ms,
    burst: rollbox.burst.perSecond / podman.burst.perSecond,
  };
}

function figuresTable(rollbox: Figures, podman: Figures): string {
  const ratios = compare(rollbox, podman);
  const times = ({ p50Ms, p99Ms }: Latency): string[] => [p50Ms, p99Ms].map((ms) => `${ms.toFixed(1)} ms`);
  const rows = (['create', 'exec', 'burst'] as const).map((kind) => [
    ...[TITLES[kind], rollbox[kind].count, ...times(rollbox[kind]), ...times(podman[kind])],
    ...[
      `${ratios[kind].toFixed(1)}x`,
      `${TARGETS[kind]}x ${ratios[kind] >= TARGETS[kind] ? 'met' : 'MISSED'}`,
    ],
  ]);
  const [ours, theirs] = [rollbox, podman].map(({ burst }) => burst.perSecond.toFixed(1));
  return `${table(['', 'N', 'ROLLBOX P50', 'P99', 'PODMAN P50', 'P99', 'RATIO', 'TARGET'], rows)}

Burst: Rollbox ${ours} a second, Podman ${theirs}. Its ratio is of these rates; the others are of p50.`;
}

export async function measureSpeed(
  node: TemporaryNode,
  sizes: Sizes,
): Promise<{ data: object; text: string }> {
  const rollbox = await measureRollbox(await node.renew({}), sizes);
  say('Measuring Podman.');
  const podman = await measurePodman(node, sizes);
  const data = { rollbox, podman, ratios: compare(rollbox, podman), targets: TARGETS };
  return { data, text: figuresTable(rollbox, podman) };
}
