// Makes a fork's children, on any nodes, and makes it whole or nothing.
//
// The parent's journal decides: a fork is whole once its step has a result. Its node undoes one that fails. If that
// node dies first, or a creation lands late, each child finds the verdict in the parent's journal by itself.
import assert from 'node:assert/strict';
import { sleep } from '../ports/world.js';
import type { ActionOf } from '../protocol/actions.js';
import { errorFrom, hasCode } from '../protocol/errors.js';
import type { Parentage, StepAccepted } from '../protocol/events.js';
import { contentName } from '../protocol/images.js';
import type { ResolvedImage, SandboxOptions } from '../protocol/options.js';
import type { Child, StepEnd } from '../protocol/results.js';
import { projectOf, sandboxKey } from '../protocol/subjects.js';
import type { SandboxActor } from '../runtime/actor.js';
import type { Context } from '../runtime/context.js';
import { Copy } from '../runtime/copy.js';
import { backOff, detach, persist } from '../runtime/patience.js';
import { endOfFailure } from '../runtime/perform.js';
import type { Watcher } from '../runtime/watchers.js';
import { decideFinish } from '../sandbox/decide-step.js';
import { restarted } from '../sandbox/endings.js';
import { childNames, forkFailed, holderOf, isChildOf, nameTaken } from '../sandbox/fork.js';
import { openStep, type SandboxState } from '../sandbox/state.js';
import type { Supervisor } from '../supervisor/supervisor.js';
import { ask, type Dismissal } from './ask.js';
import type { Placement, Ticket } from './placement.js';

const WAIT_MS = 2000;
const DAY_MS = 24 * 3_600_000;
const POLL_FIRST_MS = 10;
const POLL_MAX_MS = 500;

interface Fork {
  readonly actor: SandboxActor;
  readonly step: StepAccepted;
  readonly image: ResolvedImage;
  /** Why it cannot become whole. */
  failure: unknown;
  /** Its creations that may be waiting for room. */
  readonly tickets: Set<Ticket>;
}

interface Birth {
  readonly name: string;
  readonly parent: Parentage;
  readonly copy: Copy;
}

/** Resolves at the fork's end. It is heard as it is folded, since deleting the parent leaves no journal to read. */
async function isWhole(actor: SandboxActor, number: number): Promise<boolean> {
  let whole: boolean | null = null;
  const settled: Watcher = (events) => {
    for (const event of events)
      if (event.type === 'step-finished' && event.number === number) whole = !event.error;
    return whole !== null || !actor.live;
  };
  while (!settled([])) await actor.until(DAY_MS, settled);
  return whole === true;
}

export class Forks {
  constructor(
    private readonly context: Context,
    private readonly supervisor: Supervisor,
    private readonly placement: Placement,
  ) {}

  raise(actor: SandboxActor, step: StepAccepted, image: ResolvedImage): void {
    detach(
      this.context,
      'fork a sandbox',
      this.run({ actor, step, image, failure: null, tickets: new Set() }),
    );
  }

  /** Ends a sandbox of this node's, for a fork. */
  async dismiss({ key, id, why }: Dismissal): Promise<void> {
    const actor = await this.supervisor.actorOf(key);
    if (actor?.id === id) await actor.end(why === 'restarted' ? restarted : forkFailed);
  }

  private async run(fork: Fork): Promise<void> {
    const { context } = this;
    const { actor, step } = fork;
    const { name, id } = (actor.live as SandboxState).info;
    const sequence = actor.copy.steps.acceptedAt(step.number);
    const births = childNames(name, step.number, step.action as ActionOf<'fork'>).map((child, index) => ({
      name: child,
      parent: { name, id, step: step.number, index, sequence },
      copy: new Copy(context, sandboxKey(projectOf(actor.copy.key), child, context.journal.shardCount)),
    }));
    const whole = isWhole(actor, step.number);
    const withdraw = (): void => fork.tickets.forEach((ticket) => this.placement.withdraw(ticket));
    void whole.then(withdraw);
    const forAll = <T>(act: (birth: Birth) => Promise<T>): Promise<(T | null)[]> =>
      Promise.all(
        births.map((birth) =>
          act(birth).catch((error: unknown) => {
            fork.failure ??= error;
            withdraw();
            return null;
          }),
        ),
      );

    // All names are looked at before any is taken, so that a slip of the caller's ends nothing and starts nothing.
    await forAll((birth) => this.look(fork, birth));
    const children = await forAll((birth) => this.bear(fork, birth));
    if (fork.failure || !children.includes(null)) {
      const end: StepEnd = fork.failure
        ? endOfFailure(fork.failure, null)
        : { result: { kind: 'children', children: children as Child[] } };
      await actor.commit((state) => decideFinish(state, actor.id, step.number, end));
    }
    // The journal decides, not `failure`: an earlier daemon's entry may land late, and may say that it is whole.
    if (!(await whole)) await this.undo(fork, births);
  }

  private async undo({ actor, step }: Fork, births: readonly Birth[]): Promise<void> {
    const { context } = this;
    context.reached('fork-undone');
    context.logger.info({ sandbox: actor.id, step: step.number }, 'undoing a fork');
    await Promise.all(
      births.map(async ({ copy, parent }) => {
        await persist(context, 'read a child', () => copy.catchUp());
        if (isChildOf(copy.state, parent)) await this.end(copy, 'fork-failed');
      }),
    );
  }

  /** Throws if the name is not this fork's to take. */
  private async look({ actor }: Fork, { name, parent, copy }: Birth): Promise<void> {
    await persist(this.context, 'read a child', () => copy.catchUp());
    const other = isChildOf(copy.state, parent) ? null : (copy.state as SandboxState | null);
    if (!other) return;
    const holder = holderOf(other, parent);
    if (holder === 'earlier-attempt') return;
    if (holder === 'same-attempt' && (await this.hasFailed(actor, (other.info.parent as Parentage).step)))
      return;
    throw errorFrom(nameTaken(name));
  }

  private async hasFailed({ copy, live }: SandboxActor, number: number): Promise<boolean> {
    if (!live || openStep(live, number)) return false;
    const sequence = copy.steps.finishedAt(number);
    const end = await persist(this.context, 'read a fork', () => copy.eventAt(sequence, 'step-finished'));
    return end.error != null;
  }

  /** Resolves once the child is ready. Null if the fork has ended first. */
  private async bear(fork: Fork, birth: Birth): Promise<Child | null> {
    const { context } = this;
    const { name, parent, copy } = birth;
    for (let round = 0; this.isWanted(fork); round++) {
      const { state } = copy;
      if (state && isChildOf(state, parent)) {
        if (state.incarnation > 0) return { name, id: state.info.id };
        if (state.info.error) throw errorFrom(state.info.error);
        await sleep(context.clock, Math.min(POLL_MAX_MS, POLL_FIRST_MS * round));
      } else if (copy.state && copy.state.phase !== 'ended') {
        await this.end(copy, holderOf(copy.state, parent) === 'same-attempt' ? 'fork-failed' : 'restarted');
        await backOff(context, round);
      } else {
        await this.place(fork, birth);
        const local = await this.supervisor.actorOf(copy.key);
        await local?.until(WAIT_MS, () => local.live?.phase !== 'creating');
        if (local?.live?.phase === 'running' && isChildOf(local.live, parent)) return { name, id: local.id };
      }
      await this.look(fork, birth);
    }
    return null;
  }

  private isWanted({ actor, step, failure }: Fork): boolean {
    return !failure && actor.live !== null && openStep(actor.live, step.number) !== undefined;
  }

  /** One try. Throws what ends the fork. */
  private async place(fork: Fork, { name, parent, copy }: Birth): Promise<void> {
    const { context, placement } = this;
    const { step, image } = fork;
    const { token, options, spec, info } = fork.actor.live as SandboxState;
    assert(step.action.kind === 'fork');
    context.gauge.requireRoomFor('sandboxes');
    const ticket = placement.issue(`${copy.key} ${parent.id} ${parent.step}`, {
      project: projectOf(copy.key),
      name,
      // The parent's worker holds the children from the start, and so needs no write to open them.
      token,
      caller: step.caller,
      options: {
        ...options,
        image: contentName(image),
        layers: null,
        ...(spec.network && { network: spec.network as SandboxOptions['network'] }),
      },
      labels: { ...info.labels, ...step.action.labels },
      secretNames: [],
      head: copy.head,
      fork: { parent, spec: { ...spec, image } },
    });
    fork.tickets.add(ticket);
    try {
      while (this.isWanted(fork) && (await placement.wait(ticket, WAIT_MS)) === undefined);
    } catch (error) {
      if (!hasCode(error, 'unavailable')) throw error;
      await backOff(context, 0);
    }
  }

  /** One try. A live attempt is written to by its own node only. */
  private async end({ key, state }: Copy, why: Dismissal['why']): Promise<void> {
    if (!state || state.phase === 'ended') return;
    const { id, node } = state.info;
    try {
      await (node === this.context.node
        ? this.dismiss({ key, id, why })
        : ask(this.context, node, 'dismiss', { key, id, why }));
    } catch (err) {
      this.context.logger.debug({ err, sandbox: id }, 'could not end a sandbox for a fork');
    }
  }
}
