import { sleep } from '../../actors/ports/world.js';
import { RollboxError } from '../../actors/protocol/errors.js';
import type { IfExists } from '../../actors/protocol/options.js';
import type { Caller } from '../world/cluster.js';
import type { Dice } from '../world/dice.js';
import { Site } from '../world/process.js';
import { DivergedOnPurpose, Player } from './moves.js';
import type { Program } from './program.js';
import type { Stage } from './stage.js';

export const JOB_LABELS = { job: 'chaos' };

/** After these errors the attempt may still be sound, so the next worker resumes it. */
const RESUMABLE = ['superseded', 'unavailable', 'overloaded', 'store-full', 'not-found'];

/** One rollout, and the trainer that starts worker after worker until one has taken it to its end. */
export class Rollout {
  /** The workers that are alive and not yet through. */
  readonly workers = new Set<Caller>();
  finished = false;
  private started = 0;
  private awaited = 0;
  private readonly dice: Dice;

  constructor(
    private readonly stage: Stage,
    readonly program: Program,
  ) {
    this.dice = stage.world.dice(`workers of ${program.name}`);
    stage.facts.secrets.push(program.secret);
  }

  get settled(): boolean {
    return this.finished && this.workers.size + this.awaited === 0;
  }

  startWorker(delayMs: number, ifExists: IfExists = 'resume'): void {
    const { stage, program, dice } = this;
    this.awaited++;
    stage.world.scheduler.after(delayMs, () => {
      this.awaited--;
      const name = `${program.name}.w${++this.started}`;
      const caller = stage.cluster.startCaller(new Site(name), name, stage.plan.retryForMs);
      this.workers.add(caller);
      void this.work(caller, ifExists, this.started > 1 && dice.chance(0.1)).then((next) => {
        this.workers.delete(caller);
        if (!this.finished && this.workers.size + this.awaited === 0) {
          this.startWorker(stage.beats(dice.spread(0.1, 5)), next);
        }
      });
    });
  }

  crash(worker: Caller, backInMs: number): void {
    worker.process.crash();
    this.workers.delete(worker);
    this.startWorker(backInMs);
  }

  /** Gives the way in which the next worker, if one is needed, opens the sandbox. */
  private async work(caller: Caller, ifExists: IfExists, diverging: boolean): Promise<IfExists> {
    const { stage, program, dice } = this;
    const { name } = program;
    let id: string | null = null;
    stage.transcript.note(caller.name, `starts, to ${ifExists} ${name}`);
    if (ifExists === 'restart') stage.facts.permit(name, 'restarted');
    try {
      const box = await caller.client.sandbox({
        name,
        ifExists,
        ...program.options,
        labels: { ...JOB_LABELS, rollout: name },
        secrets: { TOKEN: program.secret },
      });
      id = box.id;
      stage.callers.opened(caller.name, id);
      const player = new Player(stage, caller, box, dice, diverging);
      for (const move of program.moves) {
        if (!player.replaying) await sleep(caller.process, move.thinkMs);
        await player.play(move);
      }
      if (program.ending !== 'abandon') {
        stage.facts.attempts.get(id)?.stopAskedBy.add(caller.name);
        stage.callers.described(caller.name, await box.stop());
        stage.callers.described(caller.name, await caller.client.annotate(name, { reward: 1 }));
      }
      await player.family.finish();
      await this.finish(caller);
      return 'resume';
    } catch (error) {
      if (error instanceof DivergedOnPurpose) return 'resume';
      stage.callers.failed(caller.name, name, id, error);
      if (!(error instanceof RollboxError && RESUMABLE.includes(error.code))) return 'restart';
      return id === null && error.code !== 'superseded' ? ifExists : 'resume';
    }
  }

  private async finish(caller: Caller): Promise<void> {
    const { stage, program, dice } = this;
    stage.transcript.note(caller.name, `has finished ${program.name}`);
    if (this.finished) return;
    this.finished = true;
    // The job is run again, which must cost nothing.
    if (dice.chance(0.3)) this.startWorker(stage.beats(dice.spread(0.1, 10)));
    if (program.ending !== 'stop-and-delete') return;
    stage.facts.permit(program.name, 'stopped');
    stage.facts.permit(program.name, 'deleted');
    await caller.client.delete(program.name);
  }
}
