import { defaultHeadroomMb } from '../../actors/supervisor/admission.js';
import { Verdict } from '../judge/verdict.js';
import { Cluster } from '../world/cluster.js';
import { Column } from '../world/column.js';
import { Machine } from '../world/machine.js';
import { Store } from '../world/store.js';
import { SimWorld } from '../world/world.js';
import { costsOf } from './assumptions.js';
import { Audit } from './audit.js';
import type { Sample } from './figures.js';
import type { Floor } from './jobs.js';
import type { Scenario } from './scenario.js';

const PAGE_MESSAGES = 2000;
const BATCH_MS = 0.02;

/** A scenario's cluster, its judge, and a sample of both every virtual second. */
export class Rig implements Floor {
  readonly world: SimWorld;
  readonly cluster: Cluster;
  readonly audit: Audit;
  readonly verdict = new Verdict(() => this.world.nowMs);
  readonly command: string;
  openLatencies = new Column();
  readonly stepLatencies = new Column();
  readonly counts = { refused: 0, restarted: 0, replayed: 0 };
  readonly samples: Sample[] = [];
  onSample: (sample: Sample) => void = () => {};

  constructor({ cluster, workload, costs }: Scenario, seed: number) {
    this.command = `sleep ${workload.commandSeconds}; count`;
    this.world = new SimWorld(seed, costsOf(costs), {
      note() {},
      threw: (error) => this.verdict.threw(error),
    });
    this.world.scheduler.batchMs = BATCH_MS;
    this.audit = new Audit(this.verdict, cluster.sandboxesPerNodeMax);
    const store = new Store(cluster.shards, Infinity, PAGE_MESSAGES);
    store.observer = this.audit;
    const hardware = {
      cpus: cluster.coresPerNode,
      memoryMb: cluster.memoryGbPerNode * 1024,
      sandboxCpus: workload.sandboxCores,
      sandboxMemoryMb: workload.sandboxMemoryMb,
    };
    const machines = Array.from(
      { length: cluster.nodes },
      (_, at) => new Machine(`n${at + 1}`, this.world, hardware, this.audit),
    );
    this.cluster = new Cluster(this.world, store, machines, {
      sandboxesMax: cluster.sandboxesPerNodeMax,
      // As an operator who knows the workload would, so that a node that is too small refuses and never evicts.
      growthMbMin: workload.sandboxMemoryMb,
      memoryHeadroomMb: Math.max(defaultHeadroomMb(hardware.memoryMb), 2 * workload.sandboxMemoryMb),
      graceMs: cluster.graceSeconds * 1000,
    });
    this.cluster.onFatal = (_machine, error) => this.verdict.threw(error);
    // Daemons that started together would also beat together.
    const dice = this.world.dice('boots');
    for (const machine of machines) {
      this.world.scheduler.after(dice.between(0, 1000), () => this.cluster.startDaemon(machine));
    }
    this.sampleEverySecond();
  }

  get survivors(): Machine[] {
    return this.cluster.machines.filter(({ name }) => !this.audit.deadNodes.has(name));
  }

  /** Calls `tick` now and every `intervalMs` for as long as it returns true. */
  repeat(intervalMs: number, tick: () => boolean): void {
    if (tick()) this.world.scheduler.after(intervalMs, () => this.repeat(intervalMs, tick));
  }

  /** Runs until `done()`, which is asked every 10 ms. Not being done within `limitMs` is a violation. */
  async until(what: string, limitMs: number, done: () => boolean): Promise<void> {
    const { world, verdict } = this;
    let over = false;
    this.repeat(10, () => !(over ||= done()));
    const stop = (): boolean => over || verdict.violations.length > 0;
    if (!(await world.watching(() => world.scheduler.run(limitMs, stop)))) {
      verdict.violate('liveness', `After ${Math.round(limitMs / 1000)} s it is still not so that ${what}.`);
    }
    over = true;
  }

  async wait(delayMs: number): Promise<void> {
    const endMs = this.world.nowMs + delayMs;
    await this.until('time has passed', delayMs + 1000, () => this.world.nowMs >= endMs);
  }

  private sampleEverySecond(): void {
    const { store } = this.cluster;
    let lengths = store.streams.map(() => 0);
    let ready = 0;
    this.repeat(1000, () => {
      const appends = store.streams.map(({ length }, at) => length - lengths[at]!);
      const nodeAppends = appends.pop()!;
      const sample = {
        second: this.samples.length,
        sandboxes: this.survivors.reduce((sum, { boxes }) => sum + boxes.size, 0),
        creations: this.audit.totals.ready - ready,
        appendsPerShardMean: Math.round(appends.reduce((sum, count) => sum + count) / appends.length),
        appendsPerShardMax: Math.max(...appends),
        nodeAppends,
        journalBytes: store.bytes,
      };
      lengths = store.streams.map(({ length }) => length);
      ready = this.audit.totals.ready;
      this.samples.push(sample);
      this.onSample(sample);
      return true;
    });
  }
}
