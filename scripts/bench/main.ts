// `npm run bench`: Rollbox against Podman, on one machine in one run. docs/benchmarks.md has the method.
import { execFile, spawnSync } from 'node:child_process';
import { availableParallelism, cpus, release, totalmem } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { Command } from 'commander';
import { DEFAULTS } from '../../actors/protocol/limits.js';
import { layerPath, resolveImage } from '../../backends/images/store.js';
import type { Client, Sandbox } from '../../sdk/index.js';
import { print, printJson, say, table } from '../cli/print.js';
import { whole } from '../cli/values.js';
import { mainOnTemporaryNode, type TemporaryNode } from '../node/temporary-node.js';
import { inBurst, oneByOne, type Figures, type Latency, type Sizes } from './samples.js';

/** How many times faster than Podman each must be. */
const TARGETS = { create: 5, exec: 15, burst: 4 };
const TITLES = { create: 'create + first command', exec: 'exec', burst: 'burst of creations' };
/** Podman has 2,048 locks, one for each container. */
const BURST_MAX = 2000;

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
  const script = fileURLToPath(new URL('./podman.js', import.meta.url));
  const command = [process.execPath, script, join(folder, 'podman'), layerPath(store, layer)];
  const running = promisify(execFile)('unshare', [
    ...['--mount', '--pid', '--fork', '--mount-proc', '--kill-child'],
    ...[...command, JSON.stringify(sizes)],
  ]);
  signal.addEventListener('abort', () => running.child.kill('SIGKILL'));
  return JSON.parse((await running).stdout) as Figures;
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

const { json, ...sizes } = new Command('npm run bench --')
  .description('Measures Rollbox against Podman. A missed target is printed, and is not an error.')
  .option('--creates <count>', 'creations with a first command, one by one', whole(1), 100)
  .option('--execs <count>', 'commands in a running sandbox, one by one', whole(1, 50_000), 200)
  .option('--burst <count>', 'creations at once, all kept alive', whole(1, BURST_MAX), 1000)
  .option(
    '--podman-concurrency <count>',
    "commands at once in Podman's burst",
    whole(1),
    2 * availableParallelism(),
  )
  .option('--json', 'print JSON')
  .parse()
  .opts<Sizes & { json?: boolean }>();

const version = spawnSync('podman', ['--version'], { encoding: 'utf8' });
if (version.status !== 0) {
  say('The benchmark compares with Podman, which does not run here. Install it: apt-get install podman');
  process.exit(1);
}
const machine = {
  cpu: cpus()[0]?.model ?? 'unknown',
  cores: availableParallelism(),
  memoryGib: Math.round(totalmem() / 2 ** 30),
  kernel: release(),
  node: process.version,
  podman: version.stdout.trim(),
};

await mainOnTemporaryNode({}, async (node) => {
  say('Measuring Rollbox.');
  const rollbox = await measureRollbox(node.client, sizes);
  say('Measuring Podman.');
  const podman = await measurePodman(node, sizes);
  if (json)
    return printJson({ machine, sizes, rollbox, podman, ratios: compare(rollbox, podman), targets: TARGETS });
  const { cpu, cores, memoryGib, kernel } = machine;
  print(
    `${cores} cores of ${cpu}, ${memoryGib} GiB, Linux ${kernel}, Node ${machine.node}, ${machine.podman}\n`,
  );
  print(figuresTable(rollbox, podman));
});
