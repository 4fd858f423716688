import pLimit from 'p-limit';
import { z } from 'zod';
import type { Backend } from '../ports/backend.js';
import { sleep } from '../ports/world.js';
import type { Created } from '../protocol/events.js';
import * as field from '../protocol/fields.js';
import type { NodeReport } from '../protocol/info.js';
import { DEFAULTS } from '../protocol/limits.js';
import { sandboxOptions, type BackendKind } from '../protocol/options.js';
import { sandboxKey, type JournalKey } from '../protocol/subjects.js';
import { SandboxActor, type Parent } from '../runtime/actor.js';
import type { Context } from '../runtime/context.js';
import { Copy } from '../runtime/copy.js';
import { detach, persist } from '../runtime/patience.js';
import { specOf } from '../sandbox/defaults.js';
import { lost, type Ending } from '../sandbox/endings.js';
import { obstacleTo } from './admission.js';
import { Membership } from './membership.js';
import { settle } from './settle.js';

/** Journals that are replayed, or ended, at once. */
export const SANDBOXES_AT_ONCE = 32;
const POLL_MS = 50;

export const creation = z.strictObject({
  project: field.id,
  name: field.name,
  token: field.id,
  caller: z.string(),
  options: sandboxOptions,
  labels: field.labels,
  secretNames: z.array(z.string()),
  /** The head of the name's journal when the creation was decided. If it has moved, the decision is void. */
  head: field.count,
});
export type Creation = z.infer<typeof creation>;

/** 'refused': try another node. 'raced': the name's journal has changed, so decide again. */
export type CreationOutcome = 'created' | 'refused' | 'raced';

/** Answers for the sandboxes of one node: admitted, created, run, ended, cleaned up, released. */
export class Supervisor implements Parent {
  readonly membership: Membership;
  /** Called when the node may have room again. */
  onRoom: () => void = () => {};
  /** The latest actor of each name, until it has cleaned up. */
  private readonly actors = new Map<JournalKey, SandboxActor>();
  /** Members from before this daemon whose journals are not replayed yet. */
  private readonly unrecovered = new Map<JournalKey, { ids: string[]; done: Promise<void> | null }>();
  private readonly starting = new Set<SandboxActor>();
  private readonly backendKinds: readonly BackendKind[];
  /** Creations that have no actor yet. */
  private admitting = 0;
  /** Actors that have not cleaned up. */
  private holding = 0;
  private recovering = true;
  private surrendering = false;
  private leaving = false;

  constructor(private readonly context: Context) {
    this.membership = new Membership(context);
    this.backendKinds = context.backends.map((backend) => backend.kind);
  }

  /** Resolves once requests can be served. The sandboxes come back meanwhile, those that are asked for first. */
  async start(): Promise<void> {
    const { membership } = this;
    await membership.open();
    for (const [id, key] of membership.roll.members) {
      this.unrecovered.set(key, { ids: [...(this.unrecovered.get(key)?.ids ?? []), id], done: null });
    }
    const known = new Set(membership.roll.members.keys());
    membership.onFenced = () => detach(this.context, 'give up after a fence', this.surrender());
    detach(this.context, 'recover', this.recoverAll(known));
    if (membership.roll.fenced) membership.onFenced();
  }

  report(): NodeReport {
    const { node, boot, settings, host } = this.context;
    const { roll } = this.membership;
    const closed = roll.draining || this.leaving ? 'draining' : 'serving';
    return {
      node,
      boot,
      state: this.recovering || this.surrendering ? 'recovering' : closed,
      backends: this.backendKinds,
      sandboxes: this.sandboxCount,
      sandboxesMax: settings.sandboxesMax,
      starting: this.admitting + this.starting.size,
      startingMax: settings.startingMax,
      memoryHeadroomMb: settings.memoryHeadroomMb,
      ...host.measure(),
    };
  }

  get sandboxCount(): number {
    return this.holding + this.admitting + this.unrecovered.size;
  }

  /** Sandboxes that this node answers for, and that `liveActors` cannot list yet. */
  get unlistedCount(): number {
    return this.unrecovered.size;
  }

  liveActors(): SandboxActor[] {
    return [...this.actors.values()].filter((actor) => actor.live);
  }

  /** The actor of a name, live or still cleaning up. */
  actorOf(key: JournalKey): SandboxActor | undefined | Promise<SandboxActor | undefined> {
    return this.unrecovered.has(key)
      ? this.recover(key).then(() => this.actors.get(key))
      : this.actors.get(key);
  }

  async create(request: Creation): Promise<CreationOutcome> {
    const kind = request.options.backend ?? DEFAULTS.backend;
    if (obstacleTo(this.report(), kind)) {
      this.context.reached('admission-refused');
      return 'refused';
    }
    this.admitting++;
    let outcome: CreationOutcome = 'refused';
    try {
      outcome = await this.admit(request, this.backendOf(kind) as Backend);
      if (outcome === 'raced') this.context.reached('creation-raced');
      return outcome;
    } finally {
      this.admitting--;
      if (outcome === 'raced') this.onRoom();
    }
  }

  /** Time counts only up to the node's last stored entry, by when any outage before it is on record. */
  async expire(): Promise<void> {
    const { aliveAtMs, outages } = this.membership.roll;
    if (aliveAtMs === null) return;
    const ending: Promise<void>[] = [];
    for (const actor of this.actors.values()) {
      const ended = actor.expire(aliveAtMs, outages);
      if (ended) ending.push(ended);
    }
    await Promise.all(ending);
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
    await this.endAll(how);
  }

  started(actor: SandboxActor): void {
    if (this.starting.delete(actor)) this.onRoom();
  }

  async cleanedUp(actor: SandboxActor): Promise<void> {
    await this.membership.record({ type: 'released', id: actor.id });
    this.forget(actor);
  }

  private forget(actor: SandboxActor): void {
    if (this.actors.get(actor.copy.key) === actor) this.actors.delete(actor.copy.key);
    this.holding--;
    this.onRoom();
  }

  /** A sandbox whose journal this release cannot read is left untouched, and holds up no other. */
  private async endAlone(actor: SandboxActor, how: Ending): Promise<void> {
    try {
      await actor.end(how);
    } catch (err) {
      this.context.logger.error({ err, sandbox: actor.id }, 'left a sandbox untouched');
      if (this.actors.get(actor.copy.key) === actor) this.forget(actor);
    }
  }

  private backendOf(kind: BackendKind): Backend | undefined {
    return this.context.backends.find((backend) => backend.kind === kind);
  }

  private async admit(request: Creation, backend: Backend): Promise<CreationOutcome> {
    const { context } = this;
    const { project, head, options, ...given } = request;
    const image = await backend.resolve(options.image ?? DEFAULTS.image, options.layers ?? []);
    const copy = new Copy(context, sandboxKey(project, request.name, context.journal.shardCount));
    if (head > 0) await copy.catchUp();
    if (copy.head !== head || (copy.state && copy.state.phase !== 'ended')) return 'raced';

    // The head is fixed before the admission and never read again: that is what lets `settle` shut this out.
    const id = context.random.id();
    if (!(await this.membership.record({ type: 'admitted', id, key: copy.key }))) return 'refused';
    const attempt = (copy.state?.info.attempt ?? 0) + 1;
    const spec = specOf(options, image);
    const created: Created = { type: 'created', ...given, id, attempt, node: context.node, options, spec };
    if (!(await copy.tryAppend([created]))) {
      await this.membership.record({ type: 'released', id });
      return 'raced';
    }
    this.run(copy, backend, false);
    return 'created';
  }

  private run(copy: Copy, backend: Backend, recovered: boolean): void {
    const actor = new SandboxActor(this.context, copy, backend, this);
    // An actor that is displaced has ended in the journal, but may not have heard so.
    const displaced = this.actors.get(copy.key);
    if (displaced?.live)
      detach(this.context, 'end an earlier attempt', displaced.end(lost('it was replaced')));
    this.actors.set(copy.key, actor);
    this.holding++;
    if (copy.state?.phase === 'creating') this.starting.add(actor);
    actor.start(recovered);
  }

  private async recoverAll(known: ReadonlySet<string>): Promise<void> {
    const { context } = this;
    // Nothing is created while recovering, so what no member accounts for was released, and so has ended.
    for (const backend of context.backends) {
      for (const id of await persist(context, 'list sandboxes', () => backend.list())) {
        if (known.has(id)) continue;
        context.reached('orphan-removed');
        detach(
          context,
          'remove an orphan',
          persist(context, 'remove an orphan', () => backend.destroy(id)),
        );
      }
    }
    await pLimit(SANDBOXES_AT_ONCE).map([...this.unrecovered.keys()], (key) => this.recover(key));
    this.recovering = false;
    context.logger.info({ sandboxes: this.holding }, 'recovered');
    this.onRoom();
  }

  private async recover(key: JournalKey): Promise<void> {
    const entry = this.unrecovered.get(key);
    if (!entry) return;
    entry.done ??= this.replay(key, entry.ids)
      .catch((err: unknown) => this.context.logger.error({ err, key }, 'left a sandbox untouched'))
      .then(() => void this.unrecovered.delete(key));
    return entry.done;
  }

  private async replay(key: JournalKey, ids: readonly string[]): Promise<void> {
    const { context } = this;
    const copy = new Copy(context, key);
    await persist(context, 'replay a sandbox', () => copy.catchUp());
    for (const id of ids) {
      // Shutting out a creation can reveal that it has just landed, and then the sandbox runs after all.
      if (copy.state?.info.id !== id) await settle(context, copy, id, null);
      const { state } = copy;
      if (state?.info.id === id && state.phase !== 'ended') {
        const backend = this.backendOf(state.spec.backend);
        if (!backend) throw new Error(`this node has no ${state.spec.backend} backend`);
        if (!this.membership.roll.fenced) {
          this.run(copy, backend, true);
          continue;
        }
        await settle(context, copy, id, GIVEN_UP);
      }
      this.holding++;
      detach(context, 'remove a sandbox', this.remove(id));
    }
  }

  private async remove(id: string): Promise<void> {
    for (const backend of this.context.backends) {
      await persist(this.context, 'destroy a sandbox', () => backend.destroy(id));
    }
    await this.membership.record({ type: 'released', id });
    this.holding--;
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
