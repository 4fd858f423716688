// How soon a microVM answers, and what hundreds of them cost.
import { availableParallelism } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import pLimit from 'p-limit';
import { DEFAULTS } from '../../../actors/protocol/limits.js';
import { backendFolder } from '../../../backends/container/folders.js';
import { SHED_AFTER_MS } from '../../../backends/guest/machine/idleness.js';
import { findTree, workloadCgroups } from '../../../backends/host/cgroup-tree.js';
import { ownHierarchies } from '../../../backends/host/hierarchies.js';
import { MiB, readMemoryUse } from '../../../backends/host/memory-use.js';
import { shapeOf } from '../../../backends/microvm/hardware.js';
import type { MicrovmBackend } from '../../../backends/microvm/index.js';
import { bootCold, hardwareOf } from '../../../backends/microvm/templates.js';
import type { TemporaryNode } from '../../node/temporary-node.js';
import { countAnswers } from '../overcommit/density.js';
import { figure, type Report } from '../overcommit/figures.js';
import { requireRoom, steadyAvailableMb } from '../overcommit/gauges.js';
import { latencyOf, oneByOne } from '../samples.js';
import { withBackend } from './bare-backend.js';

export interface MicrovmSizes {
  readonly microvms: number;
  readonly vmStarts: number;
}

const COLD_BOOTS = 3;

async function coldBootMs(backend: MicrovmBackend, count: number): Promise<number> {
  const { kit } = await backend.works.get();
  const samplesMs: number[] = [];
  while (samplesMs.length < count) {
    const { bootMs } = await bootCold(kit, backend.runner, 'cold', hardwareOf(kit, shapeOf(DEFAULTS)));
    samplesMs.push(bootMs);
    await backend.destroy('cold');
  }
  return latencyOf(samplesMs).p50Ms;
}

export async function measureMicrovms(
  node: TemporaryNode,
  { microvms, vmStarts }: MicrovmSizes,
): Promise<Report> {
  requireRoom(node.folder, { memoryMb: 50 * microvms + 1024, diskMb: 8 * microvms + 1024 });
  const coldMs = await withBackend(node, {}, (backend) =>
    coldBootMs(backend, Math.min(COLD_BOOTS, vmStarts)),
  );
  const client = await node.renew({ sandboxesMax: microvms + 100 });
  const create = () => client.sandbox({ backend: 'microvm' });
  const first = await oneByOne(
    vmStarts,
    async () => {
      const box = await create();
      await box.exec(['true']);
      return box;
    },
    (box) => box.stop(),
  );

  const baselineMb = await steadyAvailableMb();
  const tree = await findTree(backendFolder(node.home), ownHierarchies());
  // The host's count has all that a machine costs, but other programs can move it either way.
  const eachMb = async (): Promise<number> => {
    const byHostMb = baselineMb - (await steadyAvailableMb());
    const byCgroupsMb = (readMemoryUse(tree.version, workloadCgroups(tree).memory)?.held ?? NaN) / MiB;
    return Math.max(byHostMb, byCgroupsMb) / microvms;
  };
  const startMs = performance.now();
  const boxes = await pLimit(2 * availableParallelism()).map(Array.from({ length: microvms }), create);
  const perSecond = microvms / ((performance.now() - startMs) / 1000);
  const freshMb = await eachMb();
  const answers = await countAnswers(boxes);
  await sleep(2 * SHED_AFTER_MS);
  const idleMb = await eachMb();
  await node.clear();
  return {
    cold: figure('cold boot, until its init answers', coldMs, 'ms'),
    first: figure('creation and first command', first.p50Ms, 'ms'),
    ratio: figure('cold boot against that', coldMs / first.p50Ms, 'x', ['at least', 8]),
    rate: figure('creations a second', perSecond),
    fresh: figure('host memory of a fresh one', freshMb, 'MiB', ['at most', 30]),
    idle: figure('the same, idle after a command', idleMb, 'MiB'),
    answers: figure('microVMs alive at once that answer', answers, '', ['exactly', microvms]),
  };
}
