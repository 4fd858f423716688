import { sha256 } from '../../actors/protocol/codec.js';
import type { Violation } from '../judge/verdict.js';
import { latenciesOf, type Sample, type ScaleResult, type WorkPerCreation } from './figures.js';
import { Play } from './play.js';
import { resized, type Scenario } from './scenario.js';

const NODES_FOR_COMPARISON = 20;

export type OnProgress = (phase: string, sample: Sample) => void;

async function rampOf(scenario: Scenario, seed: number): Promise<[WorkPerCreation, Violation[]]> {
  const play = new Play(scenario, seed);
  return [(await play.ramp()).work, play.rig.verdict.violations];
}

/** Plays a scenario in this process. After a violation, the remaining phases fall through at once. */
export async function runScenario(
  scenario: Scenario,
  seed: number,
  onProgress?: OnProgress,
): Promise<ScaleResult> {
  const startedAtMs = performance.now();
  const cpuBefore = process.cpuUsage();
  const { nodes } = scenario.cluster;
  const tenth =
    nodes >= NODES_FOR_COMPARISON ? await rampOf(resized(scenario, Math.round(nodes / 10)), seed) : null;

  const play = new Play(scenario, seed);
  const { rig, phases } = play;
  rig.onSample = (sample) => onProgress?.(phases.at(-1)?.name ?? 'boot', sample);
  const ramp = await play.ramp();
  const burstLatency = await play.burst();
  const sandboxesPerNode = rig.cluster.machines.map(({ boxes }) => boxes.size);
  await play.hold();
  const recovery = await play.fail();
  await play.stop();

  const { totals } = rig.audit;
  const burstMs = burstLatency.percentilesMs[100];
  const figures = {
    violations: [...(tenth?.[1] ?? []), ...rig.verdict.violations],
    sandboxesAtPeak: Math.max(
      sandboxesPerNode.reduce((sum, count) => sum + count),
      ...rig.samples.map(({ sandboxes }) => sandboxes),
    ),
    created: totals.created,
    steps: totals.steps,
    refused: rig.counts.refused,
    rampLatency: ramp.latency,
    burstLatency,
    burstPerSecond: burstMs ? Math.round((1000 * burstLatency.count) / burstMs) : null,
    stepOverhead: latenciesOf(rig.stepLatencies),
    sandboxesPerNode,
    work: tenth ? [tenth[0], ramp.work] : [ramp.work],
    journal: {
      bytes: rig.cluster.store.bytes,
      bytesPerSandbox: Math.round(totals.sandboxBytes / Math.max(1, totals.created)),
      bytesPerStep: Math.round(totals.stepBytes / Math.max(1, totals.steps)),
    },
    recovery,
    phases,
    samples: rig.samples,
  };
  const { user, system } = process.cpuUsage(cpuBefore);
  return {
    scenario,
    seed,
    digest: sha256(JSON.stringify([figures, rig.world.scheduler.tasksRun])).slice(0, 32),
    ...figures,
    real: {
      seconds: Math.round((performance.now() - startedAtMs) / 100) / 10,
      cpuSeconds: Math.round((user + system) / 100_000) / 10,
      peakMemoryMb: Math.round(process.resourceUsage().maxRSS / 1024),
    },
  };
}
