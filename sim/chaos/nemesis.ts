import { RollboxError } from '../../actors/protocol/errors.js';
import { headroomOf } from '../judge/pressure.js';
import { SimCatalog } from '../world/catalog.js';
import type { Caller } from '../world/cluster.js';
import type { Dice } from '../world/dice.js';
import type { Machine } from '../world/machine.js';
import type { Site } from '../world/process.js';
import { Curator } from './curator.js';
import { Operator } from './operator.js';
import { THREE_HOURS_MS, type Episode } from './plan.js';
import type { Rollout } from './rollout.js';
import type { Stage } from './stage.js';

const seconds = (ms: number): string => `${(ms / 1000).toFixed(1)} s`;

/** Starts episodes of faults at random while the storm lasts. Each undoes itself, but for a death for good. */
export class Nemesis {
  readonly deadForGood = new Set<Machine>();
  readonly curator: Curator;
  /** Two episodes never stop and start the same daemon, or switch the same thing. */
  private readonly taken = new Set<unknown>();
  private readonly dice: Dice;
  private readonly operator: Operator;

  constructor(
    private readonly stage: Stage,
    private readonly rollouts: readonly Rollout[],
  ) {
    this.dice = stage.world.dice('nemesis');
    this.curator = new Curator(stage);
    this.operator = new Operator(stage, stage.world.dice('operator'));
  }

  async storm(): Promise<void> {
    const { stage, dice } = this;
    const { plan, world } = stage;
    world.odds = plan.odds;
    world.scheduler.after(plan.stormMs, () => (world.odds = {}));
    while (plan.episodes.length > 0) {
      await stage.pause(dice.between(0, 2 * plan.episodeGapMs));
      if (stage.nowMs >= plan.stormMs) return;
      const episode = { kind: dice.pick(plan.episodes) };
      stage.episodes.add(episode);
      void this.play(episode.kind).then(() => stage.episodes.delete(episode));
    }
  }

  private async play(kind: Episode): Promise<void> {
    const { stage, dice } = this;
    const { world, cluster, settings } = stage;
    const machine = dice.pick(cluster.machines.filter((one) => !this.deadForGood.has(one)));
    const rollout = dice.pick(this.rollouts);
    // Either a hiccup, or long enough for the others to take over.
    const forMs = dice.chance(0.6)
      ? stage.beats(dice.spread(0.05, 5))
      : settings.graceMs * dice.between(0.8, 2);
    const during = (what: unknown, text: string, turn: (on: boolean) => void, ms = forMs): Promise<void> =>
      this.holding(what, async () => {
        stage.fault(kind, `${text} for ${seconds(ms)}`);
        turn(true);
        await stage.pause(ms);
        stage.transcript.note('healed', `${kind}: ${text}`);
        turn(false);
      });
    const cut = (site: Site): Promise<void> => {
      const way = dice.pick(['sends', 'hears'] as const);
      return during(`${site.name} ${way}`, `${site.name} ${way} nothing`, (on) => (site[way] = !on));
    };

    switch (kind) {
      case 'daemon-crash':
      case 'machine-crash':
        return this.holding(machine, async () => {
          await this.worstMoment(machine);
          await this.crash(kind, machine, forMs);
        });
      case 'crash-during-fork':
        return this.holding(kind, () => this.crashDuringFork(forMs));
      case 'daemon-freeze':
        return this.holding(machine, () => this.freeze(machine, forMs));
      case 'drain':
        return this.holding(machine, () => this.drain(machine, forMs));
      case 'node-leave':
        return this.holding(machine, () => this.leave(machine, forMs));
      case 'rolling-restart':
        for (const next of cluster.machines) await this.holding(next, () => this.restart(next));
        return;
      case 'sandbox-death': {
        const box = dice.pick([...machine.boxes.values()].filter(({ alive }) => alive));
        if (!box) return;
        stage.fault(kind, box.id);
        return machine.kill(box);
      }
      case 'one-way-partition':
        return cut(machine);
      case 'split-bus': {
        const other = dice.pick(cluster.machines.filter((one) => one !== machine));
        if (!other) return;
        const text = `${machine.name} hears nothing from ${other.name}`;
        return during(text, text, (on) => machine.deafTo[on ? 'add' : 'delete'](other));
      }
      case 'clock-skew':
        machine.skewMs = dice.between(-1, 1) * stage.skewMsMax;
        return stage.fault(kind, `${machine.name}'s clock is now off by ${seconds(machine.skewMs)}`);
      case 'store-full': {
        const share = dice.pick([0.85, 0.97, 1]);
        return during(
          kind,
          `the store is ${share * 100}% full`,
          (on) => (cluster.store.ballast = on ? share : 0),
        );
      }
      case 'store-outage':
        return during(kind, 'JetStream is down', (on) => (world.storeUp = !on));
      case 'layer-store-outage':
        return during(kind, 'the layer store is away', (on) => (world.layers.up = !on));
      case 'stale-leader': {
        const lengths = cluster.store.streams.map(({ length }) => length);
        const text = `${machine.name} reads a store that stands still, and cannot write`;
        return during(
          text,
          text,
          (on) => (machine.horizons = on ? lengths : null),
          stage.beats(dice.between(1, 6)),
        );
      }
      case 'nats-outage':
        return during(
          kind,
          'NATS is down',
          (on) => (world.busUp = !on),
          settings.graceMs * dice.between(1.1, 2),
        );
      case 'operator': {
        const child = dice.pick(
          stage.facts.live().filter((one) => one.created.parent && !stage.quotas.isLimited(one)),
        );
        return child && dice.chance(0.5)
          ? this.operator.act(child.created.name)
          : this.operator.act(rollout.program.name);
      }
      case 'operator-pause':
        return this.operator.pause(
          rollout.program.name,
          this.rollouts.map(({ program }) => program.name),
          forMs,
        );
      case 'collection':
        return this.curator.curate();
      case 'memory-hog': {
        const { memory } = machine;
        const leftMb = Math.round(dice.pick([-0.2, 0.1, 0.6, 1.5]) * headroomOf(machine, settings));
        return during(
          `${machine.name} memory`,
          `another program leaves ${machine.name} ${leftMb} MiB`,
          (on) => memory.occupy(on ? Math.max(0, memory.availableMb - leftMb) : 0),
        );
      }
      default: {
        const busy = dice.pick(this.rollouts.filter(({ workers }) => workers.size > 0));
        if (!busy) return;
        const worker = dice.pick([...busy.workers]);
        if (kind === 'worker-partition') return cut(worker.process.site);
        return this.holding(worker, () => this.loseWorker(kind, busy, worker, forMs));
      }
    }
  }

  private async holding(what: unknown, body: () => Promise<void>): Promise<void> {
    if (this.taken.has(what) || this.deadForGood.has(what as Machine)) return;
    this.taken.add(what);
    await body();
    this.taken.delete(what);
  }

  /** More often than not, waits until the daemon is in the middle of a write or an admission. */
  private async worstMoment(machine: Machine): Promise<void> {
    const { stage, dice } = this;
    const process = stage.cluster.daemons.get(machine)?.process;
    if (!process || dice.chance(0.3)) return;
    const awaited = dice.pick(stage.plan.forking ? ['write', 'capture', 'capture'] : ['write', 'admission']);
    const begun = new Promise((resolve) => (process.tripwire = (what) => what === awaited && resolve(true)));
    if (!(await Promise.race([begun, stage.pause(stage.beats(15))]))) return;
    await stage.pause(dice.between(0, awaited === 'write' ? 3 : 4) * stage.world.delayMs());
    // From the packing of a fork's files to the start of its children.
    if (awaited === 'capture')
      await stage.pause(dice.between(0, 2) * stage.world.delayMs(stage.plan.costs.createMs));
    stage.world.faults.add('crash-during-write');
  }

  private async crash(
    kind: 'daemon-crash' | 'machine-crash',
    machine: Machine,
    forMs: number,
  ): Promise<void> {
    const { stage, dice } = this;
    const { cluster } = stage;
    stage.fault(kind, `${machine.name} for ${seconds(forMs)}`);
    if (kind === 'daemon-crash') cluster.killDaemon(machine);
    else cluster.killMachine(machine);
    if (kind === 'machine-crash' && this.deadForGood.size + 1 < cluster.machines.length && dice.chance(0.4)) {
      this.deadForGood.add(machine);
      return stage.fault('machine-dead-for-good', machine.name);
    }
    if (dice.chance(0.2)) {
      stage.fault('index-deleted', machine.name);
      machine.catalog = new SimCatalog();
    }
    await stage.pause(forMs);
    stage.ensureDaemon(machine);
  }

  private async crashDuringFork(forMs: number): Promise<void> {
    const { stage, dice } = this;
    const born = new Promise<string>((resolve) => (stage.forks.onBirth = resolve));
    const node = await Promise.race([born, stage.pause(stage.plan.stormMs - stage.nowMs)]);
    const machine = stage.machines.find(({ name }) => name === node);
    if (!machine) return;
    await this.holding(machine, () => {
      stage.world.faults.add('crash-during-fork');
      return this.crash(
        dice.pick(['daemon-crash', 'machine-crash', 'machine-crash']),
        machine,
        dice.pick([forMs, 1.5 * stage.settings.graceMs]),
      );
    });
  }

  private async freeze(machine: Machine, forMs: number): Promise<void> {
    const { stage } = this;
    await this.worstMoment(machine);
    const process = stage.cluster.daemons.get(machine)?.process;
    if (!process) return;
    stage.fault('daemon-freeze', `${machine.name} for ${seconds(forMs)}`);
    if (forMs > 1.3 * stage.settings.graceMs) stage.world.faults.add('frozen-past-grace');
    process.freeze();
    await stage.pause(forMs);
    stage.transcript.note('healed', `${machine.name} wakes`);
    process.thaw(() => stage.world.delayMs());
  }

  /** As an upgrade would. */
  private async restart(machine: Machine): Promise<void> {
    const { stage, dice } = this;
    stage.fault('rolling-restart', machine.name);
    stage.cluster.daemons.get(machine)?.node?.close();
    await stage.pause(dice.spread(1, 100));
    stage.cluster.killDaemon(machine);
    await stage.pause(stage.beats(dice.between(0.2, 2)));
    stage.ensureDaemon(machine);
    await stage.pause(stage.beats(2));
  }

  private async drain(machine: Machine, forMs: number): Promise<void> {
    const { stage, dice } = this;
    const { client } = this.operator.caller;
    const evict = dice.chance(0.5);
    const done = (call: Promise<unknown>): Promise<boolean> =>
      call.then(
        () => true,
        (error: unknown) => {
          if (!(error instanceof RollboxError)) stage.verdict.threw(error);
          return false;
        },
      );
    stage.fault('drain', `${machine.name}${evict ? ', evicting,' : ''} for ${seconds(forMs)}`);
    if (evict) stage.facts.permit(machine.name, 'evicted');
    await done(client.drain(machine.name, { evict }));
    // A late copy of the request must not drain the node again after it was opened.
    await stage.pause(forMs + 2 * stage.plan.costs.lateMs);
    while (!(await done(client.drain(machine.name, { undo: true })))) await stage.pause(stage.beats(1));
  }

  /** Like `rollbox down`, which kills a daemon that does not get through in time. */
  private async leave(machine: Machine, forMs: number): Promise<void> {
    const { stage } = this;
    const node = stage.cluster.daemons.get(machine)?.node;
    if (!node) return;
    stage.fault('node-leave', `${machine.name} for ${seconds(forMs)}`);
    stage.facts.permit(machine.name, 'evicted');
    await Promise.race([node.leave(), stage.pause(stage.beats(20))]);
    stage.cluster.killDaemon(machine);
    await stage.pause(forMs);
    stage.ensureDaemon(machine);
  }

  private async loseWorker(kind: Episode, rollout: Rollout, worker: Caller, forMs: number): Promise<void> {
    const { stage, dice } = this;
    if (kind === 'worker-crash') {
      const forHours = stage.plan.slow && dice.chance(0.8);
      stage.fault(kind, worker.name);
      if (forHours) stage.world.faults.add('worker-back-after-hours');
      return rollout.crash(worker, forHours ? THREE_HOURS_MS : forMs);
    }
    stage.fault(kind, `${worker.name} is taken for dead and replaced`);
    rollout.startWorker(stage.beats(dice.spread(0.001, 2)));
    if (dice.chance(0.5)) return;
    worker.process.freeze();
    await stage.pause(forMs);
    worker.process.thaw(() => stage.world.delayMs());
  }
}
