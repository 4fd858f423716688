import type { Backend, Guest, Placement } from '../ports/backend.js';
import { sleep } from '../ports/world.js';
import { isCapture } from '../protocol/actions.js';
import { hasCode, messageOf } from '../protocol/errors.js';
import type { JournalEvent, Reclaimable, SandboxEvent, StepAccepted } from '../protocol/events.js';
import type { ResolvedImage } from '../protocol/options.js';
import { crashed, failedToStart, lost, unfitImage, type Ending } from '../sandbox/endings.js';
import { dueEvent, type Outage } from '../sandbox/expiry.js';
import { awaitedCapture, mayCapture } from '../sandbox/fork.js';
import { awaitedChange, mayChange } from '../sandbox/network.js';
import { openStep, type SandboxState } from '../sandbox/state.js';
import { capture } from './capture.js';
import type { Context } from './context.js';
import type { Copy, Listener } from './copy.js';
import { changeNetwork, recordBackgroundRefusals } from './network.js';
import { endIfOrphaned, mayBeOrphan } from './orphans.js';
import { detach, persist } from './patience.js';
import { Payloads } from './payloads.js';
import { perform } from './perform.js';
import { Uploads } from './uploads.js';
import { Watchers, type Watcher } from './watchers.js';

/** A sandbox boots once: a VM that is restored after a pause is the same guest. */
const INCARNATION = 1;
const RETRY_MS = 1000;

export interface Parent {
  /** The actor has its guest, or never will. */
  started(actor: SandboxActor): void;
  noted(actor: SandboxActor, events: readonly JournalEvent[]): void;
  gaveBack(what: Reclaimable, sizeMb: number): void;
  /** Called once in each daemon for each open fork, when its files are in the store. */
  raise(actor: SandboxActor, step: StepAccepted, image: ResolvedImage): void;
  /** The journal says that the sandbox has ended, and nothing is left of it here. */
  cleanedUp(actor: SandboxActor): Promise<void>;
}

/**
 * Runs one attempt on its node. It does only what the journalled state says is owed, so taking a sandbox over from
 * a dead daemon is the same path as running a new one.
 */
export class SandboxActor implements Listener {
  readonly id: string;
  /** Set while the sandbox is running or paused and its guest is connected. */
  guest: Guest | null = null;
  cleaned = false;
  /** The latest that its backend has said of a slow creation. */
  progress: string | null = null;
  /** Blobs of reads that are under way or have failed. No event counts them against the journal budget. */
  unrecordedBytes = 0;
  private touchedAtMs = 0;
  /** Steps up to this number have been passed to the guest. */
  private dispatched = 0;
  /** Forks up to this number have been passed on. */
  private raised = 0;
  /** A call to the backend is under way. They must not overlap. */
  private calling = false;
  /** Null while it is changing, or an earlier daemon may have left it either way. */
  private frozen: boolean | null = false;
  private toReclaim: Reclaimable | null = null;
  private ending: AbortController | null = null;
  private watchers: Watchers | null = null;
  private uploadsSoFar: Uploads | null = null;

  /** `copy` holds a live attempt of this node's. */
  constructor(
    private readonly context: Context,
    readonly copy: Copy,
    readonly backend: Backend,
    private readonly parent: Parent,
  ) {
    this.id = (copy.state as SandboxState).info.id;
  }

  /** The state, until this attempt has ended. */
  get live(): SandboxState | null {
    const { state } = this.copy;
    return state?.info.id === this.id && state.phase !== 'ended' ? state : null;
  }

  /** The backend has done all that the state asks of it. */
  get settled(): boolean {
    return !this.calling;
  }

  /** Aborts when this attempt ends, so that long work for it does not hold up its removal. */
  get endSignal(): AbortSignal {
    return (this.ending ??= new AbortController()).signal;
  }

  get uploads(): Uploads {
    return (this.uploadsSoFar ??= new Uploads(new Payloads(this.context, this.copy.key, this.id)));
  }

  /** `recovered`: an earlier daemon may have left something of this sandbox. */
  start(recovered: boolean): void {
    const state = this.copy.state as SandboxState;
    this.copy.listener = this;
    // A caller may have been waiting for a background process, which no event shows.
    if (recovered && state.open.length > 0) this.touch();
    if (awaitedCapture(state)) this.context.reached('capture-redone');
    if (state.captures.some(({ number }) => openStep(state, number)?.action.kind === 'fork'))
      this.context.reached('fork-resumed');
    if (state.rest.everFrozen) this.frozen = null;
    if (mayBeOrphan(state)) detach(this.context, 'look for a parent', endIfOrphaned(this.context, this));
    const connecting = state.phase === 'creating' ? this.boot(recovered) : this.adopt();
    this.call(
      'start',
      connecting.finally(() => this.parent.started(this)),
    );
  }

  /** A caller is using the sandbox, now and `forMs` more, though it adds nothing to the journal. */
  touch(forMs = 0): void {
    this.touchedAtMs = Math.max(this.touchedAtMs, this.context.clock.nowMs() + forMs);
  }

  /** Decides on the state of this attempt, and does nothing once that has ended. */
  commit(decide: (state: SandboxState) => readonly SandboxEvent[]): Promise<void> {
    return this.copy.commit(() => (this.live ? decide(this.live) : []));
  }

  end(how: Ending): Promise<void> {
    return this.commit((state) => [how(state)]);
  }

  lose(cause: string): void {
    detach(this.context, 'record a loss', this.endLost(cause));
  }

  async endLost(cause: string): Promise<void> {
    if (!this.live) return;
    const crash = this.live.phase === 'creating' ? null : await this.crash();
    if (crash) return this.end(crashed(crash));
    this.context.reached('guest-lost');
    this.context.logger.warn({ sandbox: this.id, cause }, 'lost a sandbox');
    await this.end(lost(cause));
  }

  /** Without evidence against the workload, the loss is the platform's. */
  private async crash(): Promise<string | null> {
    try {
      return (await this.backend.crashOf?.(this.id)) ?? null;
    } catch (err) {
      this.context.logger.error({ err, sandbox: this.id }, 'failed to tell why a guest is gone');
      return null;
    }
  }

  /** Ends or pauses the sandbox if its time is up at `nowMs`. */
  expire(nowMs: number, outages: readonly Outage[]): void {
    const { live } = this;
    if (!live || this.copy.writing || !dueEvent(live, nowMs, this.touchedAtMs, outages)) return;
    const recorded = this.commit((state) => {
      const due = dueEvent(state, nowMs, this.touchedAtMs, outages);
      if (due?.type === 'ended') this.context.reached('sandbox-expired');
      return due ? [due] : [];
    });
    detach(this.context, 'expire a sandbox', recorded);
  }

  /** Resolves when `watcher` gives true, or after `waitMs`. It is asked now and at each change. */
  until(waitMs: number, watcher: Watcher): Promise<void> | undefined {
    if (watcher([]) || waitMs <= 0) return undefined;
    return (this.watchers ??= new Watchers()).add(this.context.clock, waitMs, watcher);
  }

  folded(events: readonly JournalEvent[]): void {
    for (const event of events) {
      if (event.type === 'reclaimed') this.toReclaim = event.what;
      else if (event.type === 'step-accepted' || event.type === 'woken') this.toReclaim = null;
    }
    if (events.length > 0) this.parent.noted(this, events);
    const state = this.live;
    if (!state) {
      this.guest = null;
      this.ending?.abort();
    }
    if (state?.phase === 'running' && this.guest && this.frozen === false) this.dispatch(state, this.guest);
    if (!this.calling && !this.cleaned) this.callBackend(state);
    if (state && state.captures.length > 0) this.raiseChildren(state);
    this.watchers?.tell(events);
    if (this.watchers?.empty) this.watchers = null;
  }

  private dispatch(state: SandboxState, guest: Guest): void {
    const until = Math.min(
      state.rest.hold?.from ?? Infinity,
      awaitedCapture(state)?.number ?? Infinity,
      awaitedChange(state)?.number ?? Infinity,
    );
    for (const step of state.open) {
      if (step.number <= this.dispatched || step.number >= until) continue;
      this.dispatched = step.number;
      if (!isCapture(step.action))
        detach(this.context, 'record a step', perform(this.context, this, guest, step));
    }
  }

  /** Children need nothing more of their parent, so its being paused does not hold them up. */
  private raiseChildren(state: SandboxState): void {
    for (const { number, image } of state.captures) {
      const step = openStep(state, number) as StepAccepted;
      if (number <= this.raised || step.action.kind !== 'fork') continue;
      this.raised = number;
      this.parent.raise(this, step, image);
    }
  }

  /** Makes the next call that the state asks of the backend, if there is one. */
  private callBackend(state: SandboxState | null): void {
    if (!state) return this.call('clean up', this.cleanUp());
    if (!this.guest) return;
    // Waking reads its memory back, so a sandbox whose step is held stays frozen until the hold is lifted.
    const freeze = state.phase === 'paused' || (this.frozen === true && state.rest.hold !== null);
    if (freeze !== this.frozen) return this.call(freeze ? 'freeze' : 'thaw', this.setFrozen(freeze));
    const change = awaitedChange(state);
    if (change && !freeze && mayChange(state, change))
      return this.call('change the network of', changeNetwork(this.context, this, change));
    const step = awaitedCapture(state);
    if (step && !freeze && mayCapture(state, step))
      return this.call('snapshot', capture(this.context, this, step));
    const what = this.toReclaim;
    this.toReclaim = null;
    if (what)
      this.call(
        'reclaim from',
        this.backend.reclaim(this.id, what).then((mb) => this.parent.gaveBack(what, mb)),
      );
  }

  private call(what: string, work: Promise<void>): void {
    this.calling = true;
    const failed = (err: unknown): void =>
      this.context.logger.error({ err, sandbox: this.id }, `failed to ${what} a sandbox`);
    void work.catch(failed).then(() => {
      this.calling = false;
      this.folded([]);
    });
  }

  private placement(state: SandboxState): Placement {
    const { spec, info } = state;
    return {
      id: this.id,
      incarnation: INCARNATION,
      spec,
      forked: !!(info.parent ?? info.origin),
      onGone: this.lose.bind(this),
      onRefused: (totals) => detach(this.context, 'record refusals', recordBackgroundRefusals(this, totals)),
    };
  }

  private async boot(recovered: boolean): Promise<void> {
    const placement = this.placement(this.copy.state as SandboxState);
    let guest: Guest;
    try {
      if (recovered) {
        // No step is accepted before `ready`, so whatever is there has nothing to lose.
        this.context.reached('creation-redone');
        await this.backend.destroy(this.id);
      }
      guest = await this.backend.create({
        ...placement,
        onProgress: (message) => (this.progress = message),
        isWanted: () => this.live !== null,
      });
    } catch (err) {
      if (hasCode(err, 'invalid')) return this.end(unfitImage(err));
      this.context.logger.error({ err, sandbox: this.id }, 'failed to create a sandbox');
      return this.end(failedToStart(messageOf(err)));
    }
    // The `ready` of an earlier daemon may have landed late.
    const { accelerator } = guest;
    await this.commit(({ phase }) =>
      phase === 'creating'
        ? [{ type: 'ready', incarnation: INCARNATION, ...(accelerator && { accelerator }) }]
        : [],
    );
    this.guest = guest;
  }

  private async adopt(): Promise<void> {
    const state = this.copy.state as SandboxState;
    const open = state.open.map((step) => step.number);
    const guest = await persist(this.context, 'adopt a sandbox', async () => {
      try {
        return this.live && (await this.backend.adopt(this.placement(state), open));
      } catch (error) {
        if (hasCode(error, 'lost')) return null;
        throw new Error(messageOf(error), { cause: error });
      }
    });
    if (!guest) return this.lose('its processes were gone when the node came back');
    if (guest.highWater > state.info.stepCount) return this.lose('it has run steps that the journal lacks');
    this.context.reached('sandbox-adopted');
    this.guest = guest;
  }

  private async setFrozen(freeze: boolean): Promise<void> {
    const { backend, context, id } = this;
    this.frozen = null;
    try {
      await (freeze ? backend.freeze(id) : backend.thaw(id, context.settings.prefetch));
    } catch (error) {
      if (hasCode(error, 'lost')) {
        this.guest = null;
        return this.lose('its processes were gone');
      }
      // The next try is for whatever the state asks by then, so a freeze that fails cannot block a wake.
      await sleep(context.clock, RETRY_MS);
      throw error;
    }
    context.reached(freeze ? 'sandbox-paused' : 'sandbox-woken');
    this.frozen = freeze;
    if (freeze && this.live?.phase === 'paused') this.toReclaim = 'memory';
  }

  private async cleanUp(): Promise<void> {
    await persist(this.context, 'destroy a sandbox', () =>
      this.backend.destroy(this.id).catch((error: unknown) => Promise.reject(new Error(messageOf(error)))),
    );
    await this.parent.cleanedUp(this);
    this.cleaned = true;
  }
}
