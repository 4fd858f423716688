import pLimit from 'p-limit';

import { Pool } from '../calls/pool.js';
import type { Backend } from '../ports/backend.js';
import { sleep } from '../ports/world.js';
import { useOf } from '../projects/amounts.js';
import { ProjectJournal } from '../projects/journal.js';
import { Meter, type Hold } from '../projects/meter.js';
import { freshAccount, requireReach } from '../projects/reach.js';
import { hasCode } from '../protocol/errors.js';
import type { Created, JournalEvent, Reclaimable } from '../protocol/events.js';

import type { NodeReport } from '../protocol/info.js';
import { DEFAULTS } from '../protocol/limits.js';
import type { BackendKind, SandboxSpec } from '../protocol/options.js';
import { projectOf, sandboxKey, type JournalKey } from '../protocol/subjects.js';
import { SandboxActor, type Parent } from '../runtime/actor.js';
import type { Context } from '../runtime/context.js';
import { Copy } from '../runtime/copy.js';
import { ProjectImages } from '../runtime/project-images.js';
import { detach, fromStore, persist } from '../runtime/patience.js';
import { specOf } from '../sandbox/defaults.js';
import { lost, type Ending } from '../sandbox/endings.js';
import type { SandboxState } from '../sandbox/state.js';
import { defaultHeadroomMb, obstacleTo } from './admission.js';
import type { Creation, CreationOutcome } from './creation.js';
import { roomMb, withThresholds } from './disk-policy.js';
import { Growth } from './growth.js';
import { Membership } from './membership.js';
import { Recovery, SANDBOXES_AT_ONCE } from './recovery.js';
import { settle } from './settle.js';
import { RunningTally } from './tally.js';

const POLL_MS = 50;

/** Answers for the sandboxes of one node: admitted, created, run, ended, cleaned up, released. */
export class Supervisor implements Parent {
  readonly membership: Membership;
  readonly projects: ProjectJournal;
  readonly meter: Meter;
  readonly growth: Growth;
  /** Null if the node takes no calls. */
  readonly pool: Pool | null;
  readonly tally = new RunningTally();
  /** Running sandboxes whose steps are held back. */
  readonly held = new Set<SandboxActor>();
  /** Called when the node may have room again. */
  onRoom: () => void = () => {};
  /** Makes the children of a fork whose files are captured, and records its end. */
  raise: Parent['raise'] = () => {};
  /** The latest actor of each name, until it has cleaned up. */
  private readonly actors = new Map<JournalKey, SandboxActor>();
  private recovery: Recovery | null = null;
  private readonly starting = new Set<SandboxActor>();
  private readonly backendKinds: readonly BackendKind[];
  /** Creations that have no actor yet. */
  private admitting = 0;
  /** Actors that have not cleaned up, and what each asked for. */
  private readonly holding = new Map<SandboxActor, SandboxSpec>();
  private readonly holds = new Map<SandboxActor, Hold>();
  /** Ended members of an earlier daemon that are being cleaned up. */
  private removing = 0;
  private readonly asked = { cpus: 0, memoryMb: 0 };
  private surrendering = false;
  private leaving = false;

  constructor(private readonly context: Context) {
    this.membership = new Membership(context);
    this.projects = new ProjectJournal(context);
    this.meter = new Meter(context, this.projects, this.membership);
    this.growth = new Growth(context, this.actors);
    this.pool = context.cells ? new Pool(context, context.cells, () => this.report()) : null;
    this.backendKinds = context.backends.map((backend) => backend.kind);
  }

  /** Resolves once requests can be served. The sandboxes come back meanwhile, those that are asked for first. */
  async start(): Promise<void> {
    const { context, membership } = this;
    await membership.open();
    const recovery = new Recovery(context, membership.roll.members, (copy, id) => this.resume(copy, id));
    this.recovery = recovery;
    membership.onFenced = () => detach(this.context, 'give up after a fence', this.surrender());
    const recovered = (): void => {
      this.recovery = null;
      this.meter.recovered = true;
      context.logger.info({ sandboxes: this.holding.size }, 'recovered');
      this.onRoom();
    };
    detach(context, 'recover', recovery.all().then(recovered));
    if (membership.roll.fenced) membership.onFenced();
  }

  report(): NodeReport {
    const { node, boot, settings, host } = this.context;
    const { roll } = this.membership;
    const closed = roll.draining || this.leaving ? 'draining' : 'serving';
    const measure = host.measure();
    const disk = withThresholds(host.disk(), settings);
    const times = (ratio: number | null, total: number): number | null => ratio && ratio * total;
    return {
      node,
      boot,
      state: this.recovery || this.surrendering ? 'recovering' : closed,
      backends: this.backendKinds,
      sandboxes: this.sandboxCount,
      sandboxesMax: settings.sandboxesMax,
      starting: this.admitting + this.starting.size,
      startingMax: settings.startingMax,
      ...(this.pool && { calls: this.pool.load }),
      memoryHeadroomMb: settings.memoryHeadroomMb ?? defaultHeadroomMb(measure.memoryTotalMb),
      diskTotalMb: disk.totalMb,
      diskFreeMb: roomMb(disk),
      diskHeadroomMb: disk.headroomMb,
      growing: this.admitting + this.growth.count,
      growthMb: this.growth.eachMb,
      memoryAskedMb: this.asked.memoryMb + (this.pool?.asked.memoryMb ?? 0),
      memoryAskedMaxMb: times(settings.memoryOvercommit, measure.memoryTotalMb),
      cpusAsked: Math.round((this.asked.cpus + (this.pool?.asked.cpus ?? 0)) * 100) / 100,
      cpusAskedMax: times(settings.cpuOvercommit, measure.cpus),
      ...measure,
    };
  }

  get sandboxCount(): number {
    return this.holding.size + this.removing + this.admitting + this.unlistedCount;
  }

  /** Sandboxes that this node answers for, and that `liveActors` cannot list yet. */
  get unlistedCount(): number {
    return this.recovery?.left ?? 0;
  }

  liveActors(): SandboxActor[] {
    return [...this.actors.values()].filter((actor) => actor.live);
  }

  /** The actor of a name, live or still cleaning up. */
  actorOf(key: JournalKey): SandboxActor | undefined | Promise<SandboxActor | undefined> {
    return this.recovery?.of(key)?.then(() => this.actors.get(key)) ?? this.actors.get(key);
  }

  /** Does not wait for one that is yet to be recovered. */
  actorAt(key: JournalKey): SandboxActor | undefined {
    return this.actors.get(key);
  }

  async create(request: Creation): Promise<CreationOutcome> {
    const kind = request.options.backend ?? DEFAULTS.backend;
    if (obstacleTo(this.report(), kind)) {
      this.context.reached('admission-refused');
      return 'refused';
    }
    const demand = {
      cpus: request.options.cpus ?? DEFAULTS.cpus,
      memoryMb: request.options.memoryMb ?? DEFAULTS.memoryMb,
    };
    this.admitting++;
    this.ask(demand, 1);
    let outcome: CreationOutcome = 'refused';
    const hold = { project: request.project, use: useOf(demand) };
    let claimed = false;
    try {
      claimed = await this.meter.claim(hold);
      if (!claimed) return outcome;
      const allow = request.options.network?.allow ?? [];
      if (allow.length > 0) requireReach(await freshAccount(this.projects, request.project), allow);
      // Until `created` is in the journal, only the hold keeps a collection off the image.
      outcome = await this.context.images.holding(() =>
        this.admit(request, this.backendOf(kind) as Backend, hold),
      );
      if (outcome === 'raced') this.context.reached('creation-raced');
      return outcome;
    } catch (error) {
      // What fills the quota may be this very sandbox, made by an earlier copy of the request.
      if (hasCode(error, 'quota') && (await this.hasMoved(request))) return (outcome = 'raced');
      throw error;
    } finally {
      if (claimed && outcome !== 'created') await this.meter.release(hold);
      this.admitting--;
      this.ask(demand, -1);
      if (outcome === 'raced') this.onRoom();
    }
  }

  /** Time counts only up to the node's last stored entry, by when any outage before it is on record. */
  expire(): void {
    const { aliveAtMs, outages } = this.membership.roll;
    if (aliveAtMs !== null) for (const actor of this.actors.values()) actor.expire(aliveAtMs, outages);
  }

  /** Ends every sandbox, those on their way in too, and waits for their clean-up, while the node `staysClosed`. */
  async endAll(how: Ending, staysClosed = (): boolean => true): Promise<void> {
    while (staysClosed()) {
      await pLimit(SANDBOXES_AT_ONCE).map(this.liveActors(), (actor) => this.endAlone(actor, how));
      if (this.sandboxCount === 0) return;
      await sleep(this.context.clock, POLL_MS);
    }
  }

  async leave(how: Ending): Promise<void> {
    this.leaving = true;
    await this.pool?.close();
    await this.endAll(how);
  }

  started(actor: SandboxActor): void {
    if (this.starting.delete(actor)) this.onRoom();
  }

  noted(actor: SandboxActor, events: readonly JournalEvent[]): void {
    for (const event of events) this.tally.count(event);
    const { live } = actor;
    if (live?.phase === 'running' && live.rest.hold) this.held.add(actor);
    else this.held.delete(actor);
  }

  gaveBack(what: Reclaimable, sizeMb: number): void {
    this.tally.reclaimedMb[what] += sizeMb;
    this.onRoom();
  }

  async cleanedUp(actor: SandboxActor): Promise<void> {
    const hold = this.holds.get(actor);
    this.holds.delete(actor);
    await Promise.all([
      this.membership.record({ type: 'released', id: actor.id }),
      hold && this.meter.release(hold),
    ]);
    this.forget(actor);
  }

  private async hasMoved({ project, name, head }: Creation): Promise<boolean> {
    const { journal } = this.context;
    const last = await fromStore(journal.last(sandboxKey(project, name, journal.shardCount)));
    return (last?.sequence ?? 0) !== head;
  }

  private ask({ cpus, memoryMb }: Pick<SandboxSpec, 'cpus' | 'memoryMb'>, sign: 1 | -1): void {
    this.asked.cpus += sign * cpus;
    this.asked.memoryMb += sign * memoryMb;
  }

  private forget(actor: SandboxActor): void {
    const spec = this.holding.get(actor);
    if (!spec) return;
    if (this.actors.get(actor.copy.key) === actor) this.actors.delete(actor.copy.key);
    this.holding.delete(actor);
    this.held.delete(actor);
    this.growth.remove(actor);
    this.ask(spec, -1);
    this.onRoom();
  }

  /** A sandbox whose journal this release cannot read is left untouched, and holds up no other. */
  private async endAlone(actor: SandboxActor, how: Ending): Promise<void> {
    try {
      await actor.end(how);
    } catch (err) {
      this.context.logger.error({ err, sandbox: actor.id }, 'left a sandbox untouched');
      this.forget(actor);
    }
  }

  private backendOf(kind: BackendKind): Backend | undefined {
    return this.context.backends.find((backend) => backend.kind === kind);
  }

  private async admit(request: Creation, backend: Backend, hold: Hold): Promise<CreationOutcome> {
    const { context } = this;
    const { project, head, options, fork, ...given } = request;
    const image = await new ProjectImages(context.images, this.projects, project).keepFor(
      backend,
      options,
      fork?.spec.image,
    );
    const spec = fork?.spec ?? specOf(options, image);
    const copy = new Copy(context, sandboxKey(project, request.name, context.journal.shardCount));
    if (head > 0) await copy.catchUp();
    if (copy.head !== head || (copy.state && copy.state.phase !== 'ended')) return 'raced';

    // The head is fixed before the admission and never read again: that is what lets `settle` shut this out.
    const id = context.random.id();
    if (!(await this.membership.record({ type: 'admitted', id, key: copy.key }))) return 'refused';
    const attempt = (copy.state?.info.attempt ?? 0) + 1;

    const created: Created = {
      type: 'created',
      ...given,
      id,
      attempt,
      node: context.node,
      options,
      spec,
      ...(fork && { parent: fork.parent }),
    };
    if (!(await copy.tryAppend([created]))) {
      await this.membership.record({ type: 'released', id });
      return 'raced';
    }
    this.tally.count(created);
    this.run(copy, backend, hold, false);
    return 'created';
  }

  private run(copy: Copy, backend: Backend, hold: Hold, recovered: boolean): void {
    const actor = new SandboxActor(this.context, copy, backend, this);
    // An actor that is displaced has ended in the journal, but may not have heard so.
    const displaced = this.actors.get(copy.key);
    if (displaced?.live)
      detach(this.context, 'end an earlier attempt', displaced.end(lost('it was replaced')));
    this.actors.set(copy.key, actor);
    const { spec, phase } = copy.state as SandboxState;
    this.holding.set(actor, spec);
    this.holds.set(actor, hold);
    this.ask(spec, 1);
    if (phase === 'creating') {
      this.starting.add(actor);
      this.growth.add(actor);
    }
    this.noted(actor, []);
    actor.start(recovered);
  }

  private async resume(copy: Copy, id: string): Promise<void> {
    const { context } = this;
    // Shutting out a creation can reveal that it has just landed, and then the sandbox runs after all.
    if (copy.state?.info.id !== id) await settle(context, copy, id, null);
    const { state } = copy;
    // If a later attempt has replaced this one, its size stands in for what is left to remove.
    const hold = this.meter.adopt({ project: projectOf(copy.key), use: useOf(state?.spec ?? DEFAULTS) });
    if (state?.info.id === id && state.phase !== 'ended') {
      const backend = this.backendOf(state.spec.backend);
      if (!backend) throw new Error(`this node has no ${state.spec.backend} backend`);
      if (!this.membership.roll.fenced) return this.run(copy, backend, hold, true);
      await settle(context, copy, id, GIVEN_UP);
    }
    this.removing++;
    detach(context, 'remove a sandbox', this.remove(id, hold));
  }

  private async remove(id: string, hold: Hold): Promise<void> {
    for (const backend of this.context.backends) {
      await persist(this.context, 'destroy a sandbox', () => backend.destroy(id));
    }
    await Promise.all([this.membership.record({ type: 'released', id }), this.meter.release(hold)]);
    this.removing--;
    this.onRoom();
  }

  /** The others have taken this node for dead, and may have told any of its callers so. */
  private async surrender(): Promise<void> {
    if (this.surrendering) return;
    this.surrendering = true;
    this.context.reached('node-found-itself-fenced');
    this.context.logger.warn({}, 'this node was declared lost; removing its sandboxes');
    do {
      await this.endAll(GIVEN_UP);
      await this.membership.unfence();
    } while (this.membership.roll.fenced);
    this.surrendering = false;
    this.onRoom();
  }
}

const GIVEN_UP = lost('its node was away for longer than the grace time');
