// A short job alone, beside best-effort busy loops, and beside the same loops in its own class.
import { availableParallelism } from 'node:os';
import type { Client, Priority, Sandbox } from '../../../sdk/index.js';
import type { TemporaryNode } from '../../node/temporary-node.js';
import { latencyOf } from '../samples.js';
import { figure, type Report } from './figures.js';
import { coreTicks } from './gauges.js';
import { outputOf } from './holder.js';

const JOB = ['python3', '-c', 'sum(n * n for n in range(1_000_000))'];
const LOOPS_PER_CORE = 4;
/** The three settings take turns, so that a drift of the machine falls on all alike. */
const RUNS_PER_TURN = 5;

class Series {
  private readonly jobsMs: number[] = [];
  private readonly callsMs: number[] = [];
  private readonly ticks = { idle: 0, all: 0 };

  async run(box: Sandbox, count: number): Promise<void> {
    const before = coreTicks();
    for (let index = 0; index < count; index++) {
      const startMs = performance.now();
      const result = await box.exec(JOB);
      this.callsMs.push(performance.now() - startMs);
      outputOf(result);
      this.jobsMs.push(result.durationMs);
    }
    const after = coreTicks();
    for (const field of ['idle', 'all'] as const) this.ticks[field] += after[field] - before[field];
  }

  get summary(): { jobMs: number; callMs: number; busyShare: number } {
    const busyShare = 1 - this.ticks.idle / this.ticks.all;
    return { jobMs: latencyOf(this.jobsMs).p50Ms, callMs: latencyOf(this.callsMs).p50Ms, busyShare };
  }
}

/** One loop a sandbox, labelled with their class. They are left paused. */
async function startLoops(client: Client, priority: Priority): Promise<void> {
  for (let index = 0; index < LOOPS_PER_CORE * availableParallelism(); index++) {
    const box = await client.sandbox({ priority, labels: { priority } });
    outputOf(await box.exec('while :; do :; done &'));
    await box.pause();
  }
}

export async function measureCpuClasses(node: TemporaryNode, runs: number): Promise<Report> {
  const client = await node.renew({});
  const box = await client.sandbox({ priority: 'latency-sensitive' });
  const series = { alone: new Series(), 'best-effort': new Series(), 'latency-sensitive': new Series() };
  const classes = ['best-effort', 'latency-sensitive'] as const;
  for (const priority of classes) await startLoops(client, priority);
  await new Series().run(box, 3);
  for (let done = 0; done < runs; done += RUNS_PER_TURN) {
    const count = Math.min(RUNS_PER_TURN, runs - done);
    await series.alone.run(box, count);
    for (const priority of classes) {
      await client.wake({ labels: { priority } });
      await series[priority].run(box, count);
      await client.pause({ labels: { priority } });
    }
  }

  const alone = series.alone.summary;
  const [shielded, exposed] = [series['best-effort'].summary, series['latency-sensitive'].summary];
  const slowdown = (beside: typeof alone, field: 'jobMs' | 'callMs'): number =>
    100 * (beside[field] / alone[field] - 1);
  return {
    alone: figure('median job, alone', alone.jobMs, 'ms'),
    busy: figure('use of the cores beside best-effort loops', 100 * shielded.busyShare, '%'),
    protected: figure('slower beside best-effort loops', slowdown(shielded, 'jobMs'), '%', ['under', 10]),
    protectedCall: figure('  as its caller sees it', slowdown(shielded, 'callMs'), '%'),
    unprotected: figure('slower beside loops of its own class', slowdown(exposed, 'jobMs'), '%'),
    unprotectedCall: figure('  as its caller sees it', slowdown(exposed, 'callMs'), '%'),
  };
}
