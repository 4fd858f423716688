import { Column } from '../world/column.js';
import type { Dice } from '../world/dice.js';
import { latenciesOf, type Latencies, type ScaleResult, type WorkPerCreation } from './figures.js';
import { Job } from './jobs.js';
import { Rig } from './rig.js';
import type { Scenario } from './scenario.js';

const TICK_MS = 2;
/** Longer than a creation may queue, and than the SDK retries. */
const PATIENCE_MS = 900_000;
/** The spread of job sizes that fits a median of 2,528 and a 90th percentile of 7,969. */
const JOB_SIZE_SIGMA = 0.9;
const JOBS_MAX = 2000;

/** The phases of a scenario, in the order in which they are played. */
export class Play {
  readonly rig: Rig;
  readonly phases: { name: string; second: number }[] = [];
  private readonly jobs: Job[] = [];
  private readonly dice: Dice;
  private stepping = false;

  constructor(
    private readonly scenario: Scenario,
    seed: number,
  ) {
    this.rig = new Rig(scenario, seed);
    this.dice = this.rig.world.dice('workload');
  }

  /** Job after job creates its sandboxes, at a steady rate. Each sandbox runs one command. */
  async ramp(): Promise<{ latency: Latencies; work: WorkPerCreation }> {
    const { rig, dice, jobs } = this;
    const { world, cluster } = rig;
    const { sandboxes, burst, rampPerSecond, jobSizeMedian } = this.scenario.workload;
    const serving = (): boolean => cluster.machines.every((machine) => cluster.daemons.get(machine)?.node);
    await rig.until('every node serves', PATIENCE_MS, serving);
    await rig.wait(3000);

    this.begin('ramp');
    const total = sandboxes - burst;
    for (let left = total; left > 0; left -= jobs.at(-1)!.size) {
      const size = Math.ceil(Math.max(total / JOBS_MAX, dice.logNormal(jobSizeMedian, JOB_SIZE_SIGMA)));
      jobs.push(new Job(rig, `job${jobs.length + 1}`, Math.min(left, size)));
    }
    const before = { ...world.work.counts };
    const startMs = world.nowMs;
    const { openLatencies } = rig;
    let [opened, job, slot] = [0, 0, 0];
    rig.repeat(TICK_MS, () => {
      const due = Math.min(total, ((world.nowMs - startMs) * rampPerSecond) / 1000);
      for (; opened < due; opened++) {
        jobs[job]!.open(slot);
        if (++slot === jobs[job]!.size) [job, slot] = [job + 1, 0];
      }
      return opened < total;
    });
    const limitMs = (1000 * total) / rampPerSecond + PATIENCE_MS;
    await rig.until('the ramp is answered', limitMs, () => opened >= total && this.idle());

    const { heartbeat = 0, ...spent } = Object.fromEntries(
      Object.entries(world.work.counts).map(([kind, count]) => [kind, count! - (before[kind] ?? 0)]),
    );
    const each = (count: number): number => Math.round((100 * count) / Math.max(1, total)) / 100;
    const nodes = cluster.machines.length;
    return {
      latency: latenciesOf(openLatencies),
      work: {
        nodes,
        total: each(Object.values(spent).reduce((sum, count) => sum + count, 0)),
        byKind: Object.fromEntries(Object.entries(spent).map(([kind, count]) => [kind, each(count)])),
        heartbeatsPerNodePerSecond: Math.round(
          (1000 * heartbeat) / nodes / Math.max(1, world.nowMs - startMs),
        ),
      },
    };
  }

  /** One job asks for all its sandboxes in the same instant, while the others take their steps. */
  async burst(): Promise<Latencies> {
    const { rig } = this;
    this.begin('burst');
    this.startStepping();
    const job = new Job(rig, 'burst', this.scenario.workload.burst);
    const latencies = (rig.openLatencies = new Column());
    for (let slot = 0; slot < job.size; slot++) job.open(slot);
    rig.openLatencies = new Column();
    await rig.until('the burst is answered', PATIENCE_MS, () => job.busy === 0);
    if (job.size > 0) this.jobs.push(job);
    return latenciesOf(latencies);
  }

  async hold(): Promise<void> {
    this.begin('hold');
    await this.rig.wait(this.scenario.workload.holdSeconds * 1000);
  }

  /** Machines lose power, and the largest job its workers, in the same instant. */
  async fail(): Promise<ScaleResult['recovery']> {
    const { rig, dice, jobs } = this;
    const { world, cluster, audit } = rig;
    const { failures } = this.scenario;
    if (failures.nodes > 0 || failures.workers) this.begin('loss');
    const startMs = world.nowMs;
    const secondsSince = (ms: number): number => Math.round((world.nowMs - ms) / 10) / 100;
    while (audit.deadNodes.size < failures.nodes) {
      const machine = dice.pick(rig.survivors);
      audit.deadNodes.add(machine.name);
      cluster.killMachine(machine);
    }

    let [sandboxesResumed, away] = [0, failures.workers];
    let resumedAfterSeconds: number | null = null;
    const victim = jobs.reduce((largest, job) => (job.size > largest.size ? job : largest));
    if (failures.workers) {
      victim.crashWorkers();
      world.scheduler.after(failures.workersAwaySeconds * 1000, () => {
        const backAtMs = world.nowMs;
        away = false;
        victim.startWorkers();
        for (let slot = 0; slot < victim.size; slot++) {
          victim.open(slot, () => {
            if (!victim.isResumed(slot)) return;
            sandboxesResumed++;
            resumedAfterSeconds = secondsSince(backAtMs);
          });
        }
      });
    }

    const lostGoal = audit.stranded();
    const patienceMs = this.scenario.cluster.graceSeconds * 1000 + PATIENCE_MS;
    const recorded = (): boolean => audit.totals.lost >= lostGoal && audit.stranded() === 0;
    await rig.until('every sandbox of a dead node is recorded lost', patienceMs, recorded);
    const recordedLostAfterSeconds = lostGoal > 0 ? secondsSince(startMs) : null;

    // Every worker that has not yet met its loss takes its next step now, and restarts its rollout.
    this.stepping = false;
    for (const job of jobs) {
      for (let slot = 0; slot < job.size; slot++)
        if (audit.deadNodes.has(job.nodeOf(slot) ?? '')) job.step(slot);
    }
    await rig.until('the lost rollouts are restarted', PATIENCE_MS, () => this.idle());
    const restartedAfterSeconds = lostGoal > 0 ? secondsSince(startMs) : null;
    await rig.until(
      'the job has resumed',
      failures.workersAwaySeconds * 1000 + PATIENCE_MS,
      () => !away && this.idle(),
    );
    return {
      sandboxesLost: audit.totals.lost,
      recordedLostAfterSeconds,
      restartedAfterSeconds,
      sandboxesResumed,
      stepsReplayed: rig.counts.replayed,
      resumedAfterSeconds,
    };
  }

  /** The jobs are stopped by label, one after another, and nothing may be left. */
  async stop(): Promise<void> {
    const { rig } = this;
    const { audit, cluster } = rig;
    await rig.wait(2000);
    this.begin('stop');
    let stopped = false;
    const stopAll = async (): Promise<void> => {
      for (const { caller, name } of this.jobs) await caller?.client.stop({ labels: { job: name } });
      stopped = true;
    };
    stopAll().catch((error: unknown) => rig.verdict.threw(error));
    await rig.until('every job is stopped', 4 * PATIENCE_MS, () => stopped);
    const live = audit.totals.created - audit.totals.ended;
    if (live > 0 && stopped)
      rig.verdict.violate('no-leak', `${live} sandboxes are live after every job is stopped.`);
    await rig.until('no node holds or counts a sandbox', PATIENCE_MS, () =>
      rig.survivors.every((one) => one.boxes.size + cluster.daemons.get(one)!.node!.report().sandboxes === 0),
    );
    await rig.wait(1000);
  }

  private begin(name: string): void {
    this.phases.push({ name, second: Math.round(this.rig.world.nowMs / 100) / 10 });
  }

  private idle(): boolean {
    return this.jobs.every(({ busy }) => busy === 0);
  }

  /** Steps, and ends of rollouts, fall on sandboxes at random, at the rates that the scenario's means give. */
  private startStepping(): void {
    const { rig, dice, jobs } = this;
    const { secondsBetweenSteps, lifetimeMinutesMean } = this.scenario.workload;
    const stepRate = 1 / (1000 * secondsBetweenSteps);
    const endRate = 1 / (60_000 * lifetimeMinutesMean);
    let owed = 0;
    this.stepping = true;
    rig.repeat(TICK_MS, () => {
      const slots = jobs.reduce((sum, { size }) => sum + size, 0);
      for (owed += slots * (stepRate + endRate) * TICK_MS; this.stepping && owed >= 1; owed--) {
        let slot = dice.integer(0, slots - 1);
        const job = jobs.find(({ size }) => (slot -= size) < 0)!;
        if (dice.chance(endRate / (stepRate + endRate))) job.replace(slot + job.size);
        else job.step(slot + job.size);
      }
      return this.stepping;
    });
  }
}
