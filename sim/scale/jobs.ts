import { RollboxError, hasCode } from '../../actors/protocol/errors.js';
import type { IfExists } from '../../actors/protocol/options.js';
import type { Sandbox } from '../../sdk/client/sandbox.js';
import type { Verdict } from '../judge/verdict.js';
import type { Caller, Cluster } from '../world/cluster.js';
import type { Column } from '../world/column.js';
import { Site } from '../world/process.js';
import type { Audit } from './audit.js';

/** What the jobs of one run share. */
export interface Floor {
  readonly cluster: Cluster;
  readonly audit: Audit;
  readonly verdict: Verdict;
  readonly command: string;
  /** In microseconds. The scenario swaps the first for each of its phases. */
  openLatencies: Column;
  readonly stepLatencies: Column;
  readonly counts: { refused: number; restarted: number; replayed: number };
}

/**
 * A training job: one SDK client, and a slot for each of its rollouts. An idle slot is a handle and three
 * integers, with no promise or timer: the scenario says when a slot acts.
 */
export class Job {
  /** Slots that wait for the cluster. */
  busy = 0;
  /** Null while its workers are gone. */
  caller: Caller | null = null;
  private handles: (Sandbox | null)[] = [];
  private readonly acting: Uint8Array;
  private readonly steps: Uint32Array;
  private readonly generations: Uint32Array;
  private lives = 0;

  constructor(
    private readonly floor: Floor,
    readonly name: string,
    readonly size: number,
  ) {
    this.acting = new Uint8Array(size);
    this.steps = new Uint32Array(size);
    this.generations = new Uint32Array(size);
    this.startWorkers();
  }

  startWorkers(): void {
    const name = `${this.name}.w${++this.lives}`;
    this.caller = this.floor.cluster.startCaller(new Site(name), name);
    this.handles = new Array<Sandbox | null>(this.size).fill(null);
  }

  crashWorkers(): void {
    this.caller?.process.crash();
    this.caller = null;
    this.handles = [];
    this.acting.fill(0);
    this.busy = 0;
  }

  nodeOf(slot: number): string | null {
    return this.handles[slot]?.node ?? null;
  }

  isResumed(slot: number): boolean {
    return this.handles[slot]?.resumed ?? false;
  }

  /** Opens the slot's sandbox, and runs again every step that it has had, or else its first. */
  open(slot: number, then?: () => void): void {
    this.act(slot, () => this.enter(slot, 'resume').then(then));
  }

  step(slot: number): void {
    if (this.handles[slot]) this.act(slot, () => this.advance(slot, this.steps[slot]! + 1));
  }

  /** The rollout ends, and another takes its slot. */
  replace(slot: number): void {
    if (this.handles[slot]) this.act(slot, () => this.handles[slot]!.stop().then(() => this.renew(slot)));
  }

  private act(slot: number, body: () => Promise<void>): void {
    if (this.acting[slot]) return;
    this.acting[slot] = 1;
    this.busy++;
    const done = (): void => {
      this.acting[slot] = 0;
      this.busy--;
    };
    body().then(done, (error: unknown) => {
      const { verdict, counts } = this.floor;
      this.handles[slot] = null;
      if (hasCode(error, 'overloaded')) counts.refused++;
      else if (!(error instanceof RollboxError)) verdict.threw(error);
      else
        verdict.violate(
          error.retryable ? 'liveness' : 'blame',
          `${this.name} gets ${error.code} without cause: ${error.message}`,
        );
      done();
    });
  }

  private renew(slot: number): Promise<void> {
    this.generations[slot]!++;
    this.steps[slot] = 0;
    return this.enter(slot, 'resume');
  }

  private async enter(slot: number, ifExists: IfExists): Promise<void> {
    const { floor } = this;
    const { world } = floor.cluster;
    const { openLatencies } = floor;
    const startMs = world.nowMs;
    const box = await this.caller!.client.sandbox({
      name: `${this.name}/task${slot}/sample${this.generations[slot]}`,
      ifExists,
      cpus: 4,
      memoryMb: 4096,
      labels: { job: this.name },
    });
    if (!box.resumed) openLatencies.push((world.nowMs - startMs) * 1000);
    this.handles[slot] = box;
    // The workers died between stopping it and opening the next.
    if (box.status === 'stopped') return this.renew(slot);
    const steps = box.status === 'lost' ? this.steps[slot]! + 2 : Math.max(1, this.steps[slot]!);
    for (let number = 1; number <= steps && this.handles[slot] === box; number++)
      await this.advance(slot, number);
  }

  private async advance(slot: number, number: number): Promise<void> {
    const { audit, cluster, command, counts, stepLatencies } = this.floor;
    const box = this.handles[slot]!;
    const startMs = cluster.world.nowMs;
    try {
      const { stdout, replayed, durationMs } = await box.exec(command);
      audit.answered(box.id, number, stdout);
      if (replayed) counts.replayed++;
      else stepLatencies.push((cluster.world.nowMs - startMs - durationMs) * 1000);
      this.steps[slot] = Math.max(number, this.steps[slot]!);
    } catch (error) {
      if (hasCode(error, 'stopped') && box.resumed) return this.renew(slot);
      if (!hasCode(error, 'lost', 'outcome-unknown') || !audit.isLost(box.id)) throw error;
      counts.restarted++;
      this.steps[slot] = 0;
      await this.enter(slot, 'restart');
    }
  }
}
