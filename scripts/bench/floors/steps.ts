// Journalled commands in many sandboxes at once, against Node's own spawning.
import { availableParallelism } from 'node:os';
import pLimit from 'p-limit';
import type { TemporaryNode } from '../../node/temporary-node.js';
import { figure, percentiles, type Report } from '../overcommit/figures.js';
import { sustained } from '../samples.js';
import { runTrue } from '../speed.js';
import { bareSpawns } from './bare-spawns.js';

export interface StepSizes {
  readonly stepSandboxes: number;
  readonly stepCount: number;
}

const AT_ONCE = 4 * availableParallelism();

export async function measureSteps(
  node: TemporaryNode,
  { stepSandboxes, stepCount }: StepSizes,
): Promise<Report> {
  const client = await node.renew({});
  const spawns = await bareSpawns(Math.ceil(stepCount / 4), AT_ONCE, node.signal);
  const boxes = await pLimit(AT_ONCE).map(Array.from({ length: stepSandboxes }), async () =>
    runTrue(await client.sandbox()),
  );
  const steps = await sustained(stepCount, boxes.length, (_index, lane) => runTrue(boxes[lane]!));
  return {
    steps: figure(`steps over ${boxes.length} sandboxes`, steps.perSecond, 'a second'),
    ...percentiles('step', steps),
    spawns: figure(`Node spawning true, ${AT_ONCE} at once`, spawns.perSecond, 'a second'),
    ...percentiles('spawn', spawns),
    share: figure('steps against spawns', (100 * steps.perSecond) / spawns.perSecond, '%', ['at least', 40]),
  };
}
