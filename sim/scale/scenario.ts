import { z } from 'zod';
import { check } from '../../actors/protocol/check.js';
import { failure } from '../../actors/protocol/errors.js';
import { DEFAULT_SETTINGS } from '../../actors/settings.js';
import { ASSUMPTIONS } from './assumptions.js';

const SANDBOXES_MAX = 1_000_000;
const NODES_MAX = 500;

const amount = (min: number, max: number, usual: number): z.ZodDefault<z.ZodNumber> =>
  z.number().min(min).max(max).default(usual);
const whole = (min: number, max: number, usual: number): z.ZodDefault<z.ZodInt> =>
  z.int().min(min).max(max).default(usual);

/** Whatever is left out is as in the scale unit. docs/sizing.md describes each field. */
const schema = z.strictObject({
  cluster: z
    .strictObject({
      nodes: whole(1, NODES_MAX, 160),
      coresPerNode: whole(1, 4096, 188),
      memoryGbPerNode: amount(1, 65_536, 1560),
      sandboxesPerNodeMax: whole(1, 100_000, 3200),
      shards: whole(1, 256, 16),
      graceSeconds: amount(5, 600, DEFAULT_SETTINGS.graceMs / 1000),
    })
    .prefault({}),
  workload: z
    .strictObject({
      sandboxes: whole(1, SANDBOXES_MAX, 380_000),
      burst: whole(0, SANDBOXES_MAX, 32_000),
      rampPerSecond: amount(1, 1_000_000, 5000),
      jobSizeMedian: whole(1, SANDBOXES_MAX, 2528),
      sandboxMemoryMb: amount(1, 1_048_576, 256),
      sandboxCores: amount(0, 1024, 0.05),
      commandSeconds: amount(0, 600, 0.2),
      secondsBetweenSteps: amount(0.1, 86_400, 120),
      lifetimeMinutesMean: amount(0.1, 43_200, 32),
      holdSeconds: amount(0, 3600, 10),
    })
    .prefault({}),
  failures: z
    .strictObject({
      nodes: whole(0, NODES_MAX, 10),
      workers: z.boolean().default(true),
      workersAwaySeconds: amount(0, 3600, 20),
    })
    .prefault({}),
  costs: z
    .strictObject({
      createMs: amount(0.01, 60_000, ASSUMPTIONS.createMs.value),
      creationsPerSecondPerNode: amount(0.1, 100_000, ASSUMPTIONS.creationsPerSecondPerNode.value),
      destroyMs: amount(0.01, 60_000, ASSUMPTIONS.destroyMs.value),
      roundTripMs: amount(0.01, 500, ASSUMPTIONS.roundTripMs.value),
      messagesPerSecondPerNode: amount(1000, 10_000_000, ASSUMPTIONS.messagesPerSecondPerNode.value),
      appendsPerSecondPerShard: amount(100, 10_000_000, ASSUMPTIONS.appendsPerSecondPerShard.value),
    })
    .prefault({}),
});

export type Scenario = z.infer<typeof schema>;

export const SCALE_UNIT: Scenario = schema.parse({});

const RAMP_SECONDS_MAX = 3600;

/** `source` names the file in errors. A burst or a loss that is left out shrinks with the cluster. */
export function checkScenario(value: unknown, source: string): Scenario {
  const scenario = check(schema, value, `scenario in ${source}`);
  const { cluster, workload, failures } = scenario;
  const given = value as { workload?: object; failures?: object };
  if (!('burst' in (given.workload ?? {}))) {
    workload.burst = Math.round(
      (workload.sandboxes * SCALE_UNIT.workload.burst) / SCALE_UNIT.workload.sandboxes,
    );
  }
  if (!('nodes' in (given.failures ?? {}))) failures.nodes = lossFor(cluster.nodes, SCALE_UNIT);

  const refuse = (problem: string): never => {
    throw failure('invalid', `Invalid scenario in ${source}: ${problem}.`);
  };
  if (workload.burst > workload.sandboxes) {
    refuse(`"workload.burst" is part of "workload.sandboxes", so it must be at most ${workload.sandboxes}`);
  }
  if (failures.nodes >= cluster.nodes) {
    refuse(`"failures.nodes" must be below "cluster.nodes" (${cluster.nodes}), so that one survives`);
  }
  const rateMin = Math.ceil((workload.sandboxes - workload.burst) / RAMP_SECONDS_MAX);
  if (workload.rampPerSecond < rateMin) {
    refuse(`"workload.rampPerSecond" must be at least ${rateMin}, to fill the cluster within an hour`);
  }
  return scenario;
}

function lossFor(nodes: number, like: Scenario): number {
  return Math.min(nodes - 1, Math.ceil((like.failures.nodes * nodes) / like.cluster.nodes));
}

/** The same load for each node, on another number of nodes. */
export function resized(scenario: Scenario, nodes: number): Scenario {
  const { cluster, workload, failures } = scenario;
  const share = nodes / cluster.nodes;
  return {
    ...scenario,
    cluster: { ...cluster, nodes },
    workload: {
      ...workload,
      sandboxes: Math.ceil(workload.sandboxes * share),
      burst: Math.floor(workload.burst * share),
      rampPerSecond: Math.max(1, workload.rampPerSecond * share),
    },
    failures: { ...failures, nodes: lossFor(nodes, scenario) },
  };
}
