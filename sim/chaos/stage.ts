import { Absences } from '../judge/absences.js';
import { CallerJudge } from '../judge/callers.js';
import type { Court } from '../judge/court.js';
import { Facts } from '../judge/facts.js';
import { ForkJudge } from '../judge/forks.js';
import { JournalJudge } from '../judge/journals.js';
import { LayerJudge } from '../judge/layers.js';
import { MachineJudge } from '../judge/machines.js';
import { Pressure } from '../judge/pressure.js';
import { QuotaJudge } from '../judge/quotas.js';
import { RestJudge } from '../judge/rest.js';
import { Transcript } from '../judge/transcript.js';
import { Verdict } from '../judge/verdict.js';
import type { NodeSettings } from '../../actors/settings.js';
import { Cluster } from '../world/cluster.js';
import { Machine } from '../world/machine.js';
import { Store } from '../world/store.js';
import { SimWorld } from '../world/world.js';
import type { Episode, FaultKind, Plan } from './plan.js';

const HARDWARE = { cpus: 8, sandboxCpus: 0.05, sandboxMemoryMb: 64 };
const STORE_BYTES = 2 ** 34;

/** A small cluster with its judges, for a seeded run or a scripted race. */
export class Stage implements Court {
  readonly world: SimWorld;
  readonly cluster: Cluster;
  readonly settings: NodeSettings;
  readonly facts = new Facts();
  readonly verdict = new Verdict(() => this.nowMs);
  readonly transcript = new Transcript(() => this.nowMs);
  readonly absences: Absences;
  readonly machines: readonly Machine[];
  readonly pressure: Pressure;
  readonly rests: RestJudge = new RestJudge(this);
  readonly forks: ForkJudge = new ForkJudge(this);
  readonly layers: LayerJudge = new LayerJudge(this);
  readonly quotas: QuotaJudge = new QuotaJudge(this);
  readonly callers = new CallerJudge(this);
  readonly skewMsMax: number;
  readonly lagMsMax: number;
  /** The episodes of faults that are under way. */
  readonly episodes = new Set<{ kind: Episode }>();
  private calmSinceMs = 0;

  constructor(readonly plan: Plan) {
    this.settings = plan.settings;
    this.skewMsMax = plan.skewMsMax;
    this.lagMsMax = plan.costs.lateMs + 4 * plan.costs.storeTimeoutMs;
    this.world = new SimWorld(plan.seed, plan.costs, {
      note: (who, text) => this.transcript.note(who, text),
      threw: (error) => this.verdict.threw(error),
    });
    this.world.layers.observer = this.layers;
    const ledger = new MachineJudge(this);
    const store = new Store(plan.shards, STORE_BYTES, plan.pageMessages);
    store.observer = new JournalJudge(this);
    const machines = Array.from(
      { length: plan.nodes },
      (_, at) => new Machine(`n${at + 1}`, this.world, { ...HARDWARE, ...plan.memory }, ledger),
    );
    this.machines = machines;
    this.pressure = new Pressure(machines, plan.settings);
    this.cluster = new Cluster(this.world, store, machines, plan.settings);
    this.absences = new Absences(this.cluster, plan.settings);
    // As systemd would.
    this.cluster.onFatal = (machine, error) => {
      this.transcript.note(machine.name, `its daemon ends itself: ${error.message}`);
      const { boots } = machine;
      this.world.scheduler.after(plan.settings.heartbeatMs, () => {
        if (machine.boots === boots) this.ensureDaemon(machine);
      });
    };
    for (const machine of machines) this.cluster.startDaemon(machine);
  }

  get nowMs(): number {
    return this.world.nowMs;
  }

  beats(count: number): number {
    return count * this.settings.heartbeatMs;
  }

  /** Waits outside every process, so no fault holds it up. */
  pause(delayMs: number): Promise<void> {
    return new Promise((resolve) => this.world.scheduler.after(delayMs, resolve));
  }

  fault(kind: FaultKind, text: string): void {
    this.world.faults.add(kind);
    this.transcript.note('FAULT', `${kind}: ${text}`);
  }

  ensureDaemon(machine: Machine): void {
    if (this.cluster.daemons.has(machine)) return;
    this.transcript.note(machine.name, 'its daemon starts');
    this.cluster.startDaemon(machine);
  }

  /** Runs until `done()`, a violation or the limit. Says whether it was done, with no violation. */
  async run(limitMs: number, done: () => boolean = () => false): Promise<boolean> {
    const violated = (): boolean => this.verdict.violations.length > 0;
    const stop = (): boolean => {
      this.absences.update();
      this.pressure.update(this.nowMs);
      if (this.episodes.size > 0 || this.nowMs < this.plan.stormMs) this.calmSinceMs = this.nowMs;
      this.forks.update(this.calmSinceMs);
      return violated() || done();
    };
    return (await this.world.watching(() => this.world.scheduler.run(limitMs, stop))) && !violated();
  }
}
