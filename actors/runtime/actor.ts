import type { Backend, Guest, Placement } from '../ports/backend.js';
import { errorData, hasCode, messageOf, RollboxError } from '../protocol/errors.js';
import type { JournalEvent, StepAccepted } from '../protocol/events.js';
import type { StepEnd } from '../protocol/results.js';
import { decideFinish } from '../sandbox/decide-step.js';
import { workOf } from '../sandbox/defaults.js';
import { decideEnd, failedToStart, lost, type Ending } from '../sandbox/endings.js';
import { dueEnding, type Outage } from '../sandbox/expiry.js';
import type { SandboxState } from '../sandbox/state.js';
import type { Context } from './context.js';
import type { Copy, Listener } from './copy.js';
import { detach, persist } from './patience.js';
import { Payloads } from './payloads.js';
import { redactorFor } from './redactor.js';
import { keepResult } from './results.js';
import { Uploads } from './uploads.js';

/** A container boots once. */
const INCARNATION = 1;

export interface Parent {
  /** The actor has its guest, or never will. */
  started(actor: SandboxActor): void;
  /** The journal says that the sandbox has ended, and nothing is left of it here. */
  cleanedUp(actor: SandboxActor): Promise<void>;
}

/** Gives true to stop listening. `events` is empty for a change that no event stands for. */
type Watcher = (events: readonly JournalEvent[]) => boolean;

/**
 * Runs one attempt on its node. It does only what the journalled state says is owed, so taking a sandbox over from
 * a dead daemon is the same path as running a new one.
 */
export class SandboxActor implements Listener {
  readonly id: string;
  /** Set while the sandbox is running and its guest is connected. */
  guest: Guest | null = null;
  cleaned = false;
  private touchedAtMs = 0;
  /** Steps up to this number have been passed to the guest. */
  private dispatched = 0;
  private connecting: Promise<void> | null = null;
  private closing = false;
  private watchers: Watcher[] | null = null;
  private uploadsSoFar: Uploads | null = null;

  /** `copy` holds a live attempt of this node's. */
  constructor(
    private readonly context: Context,
    readonly copy: Copy,
    private readonly backend: Backend,
    private readonly parent: Parent,
  ) {
    this.id = (copy.state as SandboxState).info.id;
  }

  /** The state, until this attempt has ended. */
  get live(): SandboxState | null {
    const { state } = this.copy;
    return state?.info.id === this.id && state.phase !== 'ended' ? state : null;
  }

  get uploads(): Uploads {
    return (this.uploadsSoFar ??= new Uploads(this.payloads()));
  }

  /** `recovered`: an earlier daemon may have left something of this sandbox. */
  start(recovered: boolean): void {
    this.copy.listener = this;
    // A caller may have been waiting for a background process, which no event shows.
    if (recovered && this.live?.open.length) this.touch();
    const connected = (): void => {
      this.connecting = null;
      this.parent.started(this);
      this.folded([]);
    };
    const connecting = this.live?.phase === 'running' ? this.adopt() : this.boot(recovered);
    this.connecting = connecting.catch((err: unknown) => this.report(err, 'start')).then(connected);
  }

  /** A caller is using the sandbox, though it adds nothing to the journal. */
  touch(): void {
    this.touchedAtMs = this.context.clock.nowMs();
  }

  end(how: Ending): Promise<void> {
    return this.copy.commit((state) => decideEnd(state, this.id, how));
  }

  /** Ends the sandbox if its time is up at `nowMs`. */
  expire(nowMs: number, outages: readonly Outage[]): Promise<void> | null {
    const due = (): Ending | null => this.live && dueEnding(this.live, nowMs, this.touchedAtMs, outages);
    if (!due()) return null;
    return this.copy.commit((state) => {
      const how = due();
      if (how) this.context.reached('sandbox-expired');
      return how ? decideEnd(state, this.id, how) : [];
    });
  }

  /** Resolves when `watcher` gives true, or after `waitMs`. It is asked now and at each change. */
  until(waitMs: number, watcher: Watcher): Promise<void> | undefined {
    if (watcher([]) || waitMs <= 0) return undefined;
    return new Promise((resolve) => {
      const cancel = this.context.clock.after(waitMs, () => {
        this.keepWatchers((other) => other !== listening);
        resolve();
      });
      const listening: Watcher = (events) => {
        if (!watcher(events)) return false;
        cancel();
        resolve();
        return true;
      };
      (this.watchers ??= []).push(listening);
    });
  }

  folded(events: readonly JournalEvent[]): void {
    const state = this.live;
    if (!state) this.close();
    else if (this.guest) {
      for (const step of state.open) {
        if (step.number <= this.dispatched) continue;
        this.dispatched = step.number;
        this.perform(this.guest, state, step).catch((err: unknown) => this.report(err, 'record a step'));
      }
    }
    this.keepWatchers((watcher) => !watcher(events));
  }

  private keepWatchers(keep: (watcher: Watcher) => boolean): void {
    const kept = this.watchers?.filter(keep);
    this.watchers = kept?.length ? kept : null;
  }

  private payloads(): Payloads {
    return new Payloads(this.context, this.copy.key, this.id);
  }

  private report(err: unknown, what: string): void {
    this.context.logger.error({ err, sandbox: this.id }, `failed to ${what}`);
  }

  private placement(state: SandboxState): Placement {
    return { id: this.id, incarnation: INCARNATION, spec: state.spec, onGone: this.lose.bind(this) };
  }

  private lose(cause: string): void {
    if (!this.live) return;
    this.context.reached('guest-lost');
    this.context.logger.warn({ sandbox: this.id, cause }, 'lost a sandbox');
    detach(this.context, 'record a loss', this.end(lost(cause)));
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
      guest = await this.backend.create(placement);
    } catch (err) {
      this.report(err, 'create a sandbox');
      return this.end(failedToStart(messageOf(err)));
    }
    // The `ready` of an earlier daemon may have landed late.
    await this.copy.commit(() =>
      this.live?.phase === 'creating' ? [{ type: 'ready', incarnation: INCARNATION }] : [],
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

  private async perform(guest: Guest, state: SandboxState, step: StepAccepted): Promise<void> {
    const payloads = this.payloads();
    const roomBytes = this.context.settings.journalBytesMax - state.storedBytes;
    let end: StepEnd;
    try {
      const work = workOf(step.action, (payload) => payloads.source(payload), roomBytes);
      const result = await guest.run(step.number, work);
      if (!this.live) return;
      end = { result: await keepResult(result, step.number, payloads, redactorFor(guest.secretValues)) };
    } catch (error) {
      if (!this.live) return;
      if (hasCode(error, 'lost')) return this.lose(error.message.replace(/\.$/, ''));
      if (!(error instanceof RollboxError)) this.report(error, 'run a step');
      const data =
        error instanceof RollboxError
          ? error.toJSON()
          : errorData('internal', `The node failed during this step: ${messageOf(error)}. Mask the rollout.`);
      // The SDK must not take a recorded error for a refusal that it may retry.
      const message = redactorFor(guest.secretValues)?.maskText(data.message) ?? data.message;
      end = { error: { ...data, retryable: false, message } };
    }
    await this.copy.commit((now) => decideFinish(now, this.id, step.number, end));
    if (this.live) guest.acknowledge(step.number);
  }

  private close(): void {
    this.guest = null;
    // Calls to the backend for one sandbox must not overlap. `start` comes back here when it is done.
    if (this.closing || this.connecting) return;
    this.closing = true;
    const cleanUp = async (): Promise<void> => {
      await persist(this.context, 'destroy a sandbox', () => this.backend.destroy(this.id));
      await this.parent.cleanedUp(this);
      this.cleaned = true;
      this.folded([]);
    };
    detach(this.context, 'clean up a sandbox', cleanUp());
  }
}
