// A job is paused, and its sandboxes are woken by their next steps.
import { availableParallelism } from 'node:os';
import pLimit from 'p-limit';
import type { Client, Sandbox } from '../../../sdk/index.js';
import type { TemporaryNode } from '../../node/temporary-node.js';
import { latencyOf } from '../samples.js';
import { figure, type Report } from './figures.js';
import { requireRoom, steadyAvailableMb } from './gauges.js';
import { askHolder, outputOf, startHolder } from './holder.js';

const labels = { job: 'paused' };
/** What a sandbox needs beside the memory that it holds. */
const OVERHEAD_MB = 16;

export interface PauseSizes {
  readonly pauseSandboxes: number;
  readonly pauseMemory: number;
}

interface Woken {
  readonly wakeMs: number;
  readonly answerMs: number;
  readonly answer: string;
}

async function residentMb(client: Client, node: string): Promise<number> {
  const { used } = await client.usage(node, { limit: 0 });
  return used.memoryMb + used.cacheMb;
}

/** One by one: the wake, and then a step that touches every page. Both times count from before the wake. */
function wakeEach(boxes: readonly Sandbox[]): Promise<Woken[]> {
  return pLimit(1).map(boxes, async (box) => {
    const startMs = performance.now();
    await box.wake();
    const wakeMs = performance.now() - startMs;
    const { stdout } = await askHolder(box, 1);
    return { wakeMs, answerMs: performance.now() - startMs, answer: stdout };
  });
}

function median(woken: readonly Woken[], field: 'wakeMs' | 'answerMs'): number {
  return latencyOf(woken.map((times) => times[field])).p50Ms;
}

export async function measurePause(node: TemporaryNode, sizes: PauseSizes): Promise<Report> {
  const { pauseSandboxes: count, pauseMemory: sizeMb } = sizes;
  const swapMb = count * (sizeMb + OVERHEAD_MB) + 256;
  requireRoom(node.folder, { memoryMb: swapMb + 1024, diskMb: swapMb });
  const client = await node.renew({ swapMb, memoryHeadroomMb: 256 });
  const emptyMb = await steadyAvailableMb();
  const boxes = await pLimit(availableParallelism()).map(Array.from({ length: count }), async (_, seed) => {
    const box = await client.sandbox({ labels, memoryMb: 2 * sizeMb + 64 });
    outputOf(await startHolder(box, sizeMb, seed));
    outputOf(await askHolder(box, 1));
    return box;
  });
  const awake = await wakeEach(boxes);
  const id = (boxes[0] as Sandbox).node;
  const [heldMb, fullMb] = [await residentMb(client, id), await steadyAvailableMb()];

  const startMs = performance.now();
  await client.pause({ labels });
  const pauseMs = performance.now() - startMs;
  const [keptMb, pausedMb] = [await residentMb(client, id), await steadyAvailableMb()];

  const half = Math.ceil(count / 2);
  const prefetched = await wakeEach(boxes.slice(0, half));
  await node.up({ prefetch: false });
  const faulted = await wakeEach(boxes.slice(half));
  const intact = [...prefetched, ...faulted].filter(
    ({ answer }, at) => answer && answer === awake[at]?.answer,
  );

  const hostShare = (pausedMb - fullMb) / (emptyMb - fullMb);
  return {
    held: figure(`memory of ${count} sandboxes that hold ${sizeMb} MiB each`, heldMb, 'MiB'),
    pause: figure('pausing the job', pauseMs / 1000, 's'),
    givenBack: figure('given back, by their cgroups', 100 * (1 - keptMb / heldMb), '%', ['at least', 90]),
    givenBackHost: figure("given back, by the host's available memory", 100 * hostShare, '%', [
      'at least',
      90,
    ]),
    intact: figure('woken with their memory intact', intact.length, '', ['exactly', count]),
    wakePrefetch: figure('median wake, with prefetch', median(prefetched, 'wakeMs'), 'ms'),
    touchPrefetch: figure('  until every page is touched', median(prefetched, 'answerMs'), 'ms'),
    wakePlain: figure('median wake, without prefetch', median(faulted, 'wakeMs'), 'ms'),
    touchPlain: figure('  until every page is touched', median(faulted, 'answerMs'), 'ms'),
    touchAwake: figure('the same calls before the pause', median(awake, 'answerMs'), 'ms'),
  };
}
