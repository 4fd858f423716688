// Rollbox against Podman, on one machine in one run.
import { mkdtempSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { DEFAULTS } from '../../actors/protocol/limits.js';
import { layerPath, resolveImage } from '../../backends/images/store.js';
import type { Client, Sandbox } from '../../sdk/index.js';
import { say, table } from '../cli/print.js';
import type { TemporaryNode } from '../node/temporary-node.js';
import { bareSpawns } from './floors/bare-spawns.js';
import { inBurst, oneByOne, type Figures, type Latency, type Sizes } from './samples.js';
import { runPodmanScript } from './scratch-podman.js';

/** How many times faster than Podman each must be. */
const TARGETS = { create: 7, exec: 30, burst: 4 };
/** How many times a bare spawn a command may take. */
const OVER_SPAWN_MAX = 3;
const TITLES = { create: 'create + first command', exec: 'exec', burst: 'burst of creations' };

export async function runTrue(box: Sandbox): Promise<Sandbox> {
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

/** Runs one of Podman's scripts on the base image. */
export async function withPodman<T>(
  { folder, store, signal }: TemporaryNode,
  script: URL,
  sizes: object,
): Promise<T> {
  const [layer, ...more] = (await resolveImage(store, DEFAULTS.image, [])).layers;
  if (!layer || more.length > 0) throw new Error('The benchmark needs a base image of one layer.');
  const args = [mkdtempSync(join(folder, 'podman-')), layerPath(store, layer), JSON.stringify(sizes)];
  return runPodmanScript(script, args, signal);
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
  const spawn = await bareSpawns(sizes.execs, 1, node.signal);
  const overSpawn = rollbox.exec.p50Ms / spawn.p50Ms;
  say('Measuring Podman.');
  const podman = await withPodman<Figures>(node, new URL('./podman.js', import.meta.url), sizes);
  const data = { rollbox, podman, ratios: compare(rollbox, podman), targets: TARGETS, spawn, overSpawn };
  const verdict = `at most ${OVER_SPAWN_MAX}x: ${overSpawn <= OVER_SPAWN_MAX ? 'met' : 'MISSED'}`;
  const times = `p50 ${spawn.p50Ms.toFixed(2)} ms, p99 ${spawn.p99Ms.toFixed(2)} ms`;
  const floor = `A bare local spawn: ${times}. exec takes ${overSpawn.toFixed(2)}x that; ${verdict}.`;
  return { data, text: `${figuresTable(rollbox, podman)}\n${floor}` };
}
