import { sleep } from '../../actors/ports/world.js';
import { hasCode, RollboxError } from '../../actors/protocol/errors.js';
import type { Sandbox } from '../../sdk/client/sandbox.js';
import type { ForkOptions } from '../../sdk/client/types.js';
import type { Caller } from '../world/cluster.js';
import { all } from './all.js';
import type { Move } from './program.js';
import type { Stage } from './stage.js';

/** Plays a worker's snapshots and forks, and drives what comes of them. Their names all begin with the rollout's. */
export class Family {
  /** What is done once the rollout's own sandbox has ended, and so has made room. */
  private readonly afterwards: (() => Promise<unknown>)[] = [];

  constructor(
    private readonly stage: Stage,
    private readonly caller: Caller,
  ) {}

  async snapshot(box: Sandbox, { label, runMs, variant }: Move): Promise<void> {
    const { stage, caller } = this;
    const name = variant % 2 === 0 ? `${box.name}/${box.id}/${label}` : null;
    const step = `snapshot ${name ?? label}`;
    const take = async (): Promise<void> => {
      const image = await this.unlessFailed(box, step, box.snapshot(name ? { name } : { key: label }));
      if (image === null) return;
      stage.callers.gave(caller.name, box.id, step, image);
      this.afterwards.push(() => this.startFrom(box, label, image));
    };
    // The time-out passes only if the snapshot costs the command no time.
    const tight = { timeoutMs: runMs + 5 };
    const write = box.files.write(`/${label}`, contentOf(label));
    if (!name) await write;
    await all([
      write,
      this.exec(box, `${label}a`, `sleep ${runMs / 1000}; count`, tight),
      take(),
      this.exec(box, `${label}b`, 'count'),
    ]);
  }

  async fork(box: Sandbox, move: Move): Promise<void> {
    const { label, variant } = move;
    const count = 1 + (variant % 3);
    const names = Array.from({ length: count }, (_, at) => `${box.name}/${label}.${at}`);
    await box.files.write(`/${label}`, contentOf(label));
    const named = move.kind === 'fork-named';
    const options = { ...(named && { names }), ...(variant % 4 === 0 && { key: label }) };
    let children = await this.forkOnce(box, label, count, options);
    // As a caller would after a failure: at once, and with the same names.
    if (!children) children = await this.forkOnce(box, `${label}r`, count, named ? { names } : {});
    if (!children) return;
    if (named && variant % 5 === 0) {
      const taken = [`${box.name}/${label}.new`, names[0]!];
      await this.forkOnce(box, `${label}t`, 2, { names: taken });
    }
    await all(children.map((child, at) => this.apart(child, () => this.drive(child, move, at))));
  }

  async finish(): Promise<void> {
    for (const act of this.afterwards) await act();
  }

  private async drive(child: Sandbox, move: Move, index: number): Promise<void> {
    const { label, runMs, thinkMs, variant } = move;
    // Without a step, only its parent's journal tells it that it may live.
    if (index === 2) await sleep(this.caller.process, 3 * thinkMs);
    await this.requireFile(child, label);
    await this.exec(child, `${label}c`, `sleep ${runMs / 4000}; count; echo $TOKEN`);
    if (index > 0) return this.stop(child);
    if (variant % 7 < 2) await this.fork(child, { ...move, label: `${label}n`, variant: 3 + (variant % 2) });
    this.afterwards.push(() =>
      this.apart(child, async () => {
        await this.exec(child, `${label}d`, 'count');
        await this.stop(child);
      }),
    );
  }

  /** Null if the fork failed, or if its children are no longer this worker's to open. */
  private async forkOnce(
    box: Sandbox,
    label: string,
    count: number,
    options: ForkOptions,
  ): Promise<Sandbox[] | null> {
    const { stage, caller } = this;
    const step = `fork ${label}`;
    let children: Sandbox[] | null;
    try {
      children = await this.unlessFailed(box, step, box.fork(count, { ...options, labels: { move: label } }));
    } catch (error) {
      const recorded = stage.facts.attempts.get(box.id)?.step(step)?.finished?.result;
      if (recorded?.kind !== 'children') throw error;
      const cause = recorded.children.find(({ name, id }) =>
        stage.callers.explained(caller.name, name, id, error),
      );
      if (!cause || !(hasCode(error, 'not-found') || hasCode(error, 'superseded'))) throw error;
      return [];
    }
    if (!children) return null;
    const recorded = stage.facts.attempts.get(box.id)?.step(step)?.finished?.result;
    const ids = (of: readonly { id: string }[]): string => of.map(({ id }) => id).join(' ');
    const due = recorded?.kind === 'children' ? ids(recorded.children) : '';
    stage.callers.gave(caller.name, box.id, step, ids(children), due);
    for (const { id } of children) stage.callers.opened(caller.name, id);
    return children;
  }

  private async startFrom(parent: Sandbox, label: string, image: string): Promise<void> {
    const { stage, caller } = this;
    const name = `${parent.name}/from-${parent.id}-${label}`;
    const { idleTimeoutMs } = stage.plan;
    const options = { name, image, idleTimeoutMs, pausedTimeoutMs: idleTimeoutMs };
    let box: Sandbox;
    try {
      box = await caller.client.sandbox(options);
    } catch (error) {
      // Only its trajectory keeps a snapshot that has no name.
      if (hasCode(error, 'not-found') && stage.facts.attempts.get(parent.id)!.purged) return;
      return stage.callers.failed(caller.name, name, null, error);
    }
    await this.apart(box, async () => {
      await this.requireFile(box, label);
      await this.stop(box);
    });
  }

  /** Null if the step's recorded end is an error. The rollout goes on after that. */
  private async unlessFailed<T>(box: Sandbox, step: string, call: Promise<T>): Promise<T | null> {
    try {
      return await call;
    } catch (error) {
      const recorded = this.stage.facts.attempts.get(box.id)?.step(step)?.finished?.error;
      if (!(error instanceof RollboxError) || error.message !== recorded?.message) throw error;
      this.stage.callers.failed(this.caller.name, box.name, box.id, error);
      return null;
    }
  }

  /** What goes wrong in one of these sandboxes is judged, and ends only the work in that one. */
  private async apart(box: Sandbox, work: () => Promise<void>): Promise<void> {
    await work().catch((error: unknown) =>
      this.stage.callers.failed(this.caller.name, box.name, box.id, error),
    );
  }

  private async requireFile(box: Sandbox, label: string): Promise<void> {
    const { stage, caller } = this;
    const content = await box.files.read(`/${label}`).catch((error: unknown) => {
      if (!hasCode(error, 'file-not-found')) throw error;
      return null;
    });
    if (content && contentOf(label).equals(content)) return;
    stage.verdict.violate('inheritance', `${caller.name} finds that ${box.id} lacks its parent's /${label}.`);
  }

  private async exec(box: Sandbox, label: string, script: string, options = {}): Promise<void> {
    const result = await box.exec(`: ${label}; ${script}`, options);
    this.stage.callers.commandGave(this.caller.name, box.id, label, result);
  }

  private async stop(box: Sandbox): Promise<void> {
    this.stage.facts.attempts.get(box.id)?.stopAskedBy.add(this.caller.name);
    this.stage.callers.described(this.caller.name, await box.stop());
  }
}

const contentOf = (label: string): Buffer => Buffer.from(`written before ${label}`);
