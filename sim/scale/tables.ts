// A scale run in words, for the terminal and for the page alike.
import { ASSUMPTIONS, type AssumedCosts } from './assumptions.js';
import type { Latencies, Sample, ScaleResult } from './figures.js';

export interface Table {
  readonly head: readonly string[];
  readonly rows: readonly (readonly string[])[];
}

export function number(value: number): string {
  const maximumFractionDigits = value < 10 ? 2 : value < 100 ? 1 : 0;
  return value.toLocaleString('en-US', { maximumFractionDigits });
}

function spread({ percentilesMs }: Latencies): string {
  if (percentilesMs.length === 0) return 'none';
  return `${[50, 99, 100].map((percent) => number(percentilesMs[percent]!)).join(' / ')} ms`;
}

function results(result: ScaleResult): Table {
  const { scenario, recovery, journal, sandboxesPerNode: held, samples } = result;
  const peak = (of: keyof Sample): string => number(Math.max(...samples.map((sample) => sample[of])));
  const mean = held.reduce((sum, count) => sum + count) / held.length;
  const rows: (string[] | false)[] = [
    ['Sandboxes at once', `${number(result.sandboxesAtPeak)} on ${scenario.cluster.nodes} nodes`],
    ['Created, steps run', `${number(result.created)}, ${number(result.steps)}`],
    ['Refused as overloaded', number(result.refused)],
    ['Creation in the ramp, p50 / p99 / max', spread(result.rampLatency)],
    ['Creation in the burst, p50 / p99 / max', spread(result.burstLatency)],
    result.burstPerSecond !== null && [
      'Burst',
      `${number(result.burstLatency.count)} at ${number(result.burstPerSecond)} a second`,
    ],
    ['A step beyond its command, p50 / p99 / max', spread(result.stepOverhead)],
    [
      'Sandboxes a node, min / mean / max',
      [Math.min(...held), mean, Math.max(...held)].map(number).join(' / '),
    ],
    [
      'Peak appends a second, mean / busiest shard',
      `${peak('appendsPerShardMean')} / ${peak('appendsPerShardMax')}`,
    ],
    ["Peak appends a second, the nodes' stream", peak('nodeAppends')],
    [
      'Journal, one copy',
      `${number(journal.bytes / 2 ** 20)} MiB: ${number(journal.bytesPerSandbox)} B a sandbox, ` +
        `${number(journal.bytesPerStep)} B a step without output`,
    ],
    recovery.recordedLostAfterSeconds !== null && [
      `Loss of ${scenario.failures.nodes} of the nodes`,
      `${number(recovery.sandboxesLost)} recorded lost after ${number(recovery.recordedLostAfterSeconds)} s ` +
        `(grace ${scenario.cluster.graceSeconds} s), restarted after ${number(recovery.restartedAfterSeconds!)} s`,
    ],
    recovery.resumedAfterSeconds !== null && [
      "Loss of the largest job's workers",
      `${number(recovery.sandboxesResumed)} resumed ${number(recovery.resumedAfterSeconds)} s after their return, ` +
        `${number(recovery.stepsReplayed)} steps replayed`,
    ],
    ...result.work.map(({ nodes, total, heartbeatsPerNodePerSecond }) => [
      `Work per creation on ${nodes} nodes`,
      `${number(total)} calls and messages; apart, ${heartbeatsPerNodePerSecond} heartbeats a node a second`,
    ]),
    ['Violations', String(result.violations.length)],
    ...result.violations.map(({ check, atMs, message }) => [`  ${check} at ${atMs / 1000} s`, message]),
  ];
  return { head: ['Result (simulated)', ''], rows: rows.filter((row) => row !== false) };
}

function assumptions({ scenario: { costs, workload, cluster } }: ScaleResult): Table {
  const given = (value: number, what: string): string[] => [`${number(value)} ${what}`, 'the scenario'];
  return {
    head: ['Assumption', 'Basis'],
    rows: [
      ...Object.entries(ASSUMPTIONS).map(([name, { value, what, basis }]) => {
        const used = costs[name as keyof AssumedCosts];
        return [`${number(used)} ${what}`, used === value ? basis : 'the scenario'];
      }),
      given(cluster.shards, 'shards, each with a server to itself'),
      given(workload.sandboxMemoryMb, `MiB and ${workload.sandboxCores} cores really used by a sandbox`),
      given(
        workload.secondsBetweenSteps,
        `s between a sandbox's steps, of ${workload.commandSeconds} s each`,
      ),
      given(workload.lifetimeMinutesMean, 'minutes that a rollout lasts on average'),
      ['Workers, plain messages, reads and removals meet no limit', 'not modelled'],
    ],
  };
}

export function tablesOf(result: ScaleResult): Table[] {
  return [results(result), assumptions(result)];
}

export function footnoteOf({ samples, real, seed, digest }: ScaleResult): string {
  return (
    `${samples.length - 1} virtual seconds took ${number(real.seconds)} s (${number(real.cpuSeconds)} s of CPU) ` +
    `and ${number(real.peakMemoryMb)} MiB. Seed ${seed}, digest ${digest}.`
  );
}
