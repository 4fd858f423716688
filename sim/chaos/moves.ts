import { sha256 } from '../../actors/protocol/codec.js';
import { hasCode } from '../../actors/protocol/errors.js';
import { sleep } from '../../actors/ports/world.js';
import type { Sandbox } from '../../sdk/client/sandbox.js';
import type { CommandResult, ExecOptions } from '../../sdk/client/types.js';
import type { Caller } from '../world/cluster.js';
import type { Dice } from '../world/dice.js';
import { all } from './all.js';
import { Family } from './family.js';
import type { Move } from './program.js';
import type { Stage } from './stage.js';

/** Thrown by a worker that has changed its code on purpose and was refused, as it should be. */
export class DivergedOnPurpose extends Error {}

class ModelFailed extends Error {}

/** Plays moves through the SDK, and shows the judge all that comes back. */
export class Player {
  readonly family: Family;
  replaying = false;
  /** The last output. The model's next sample depends on it, so a wrong replay shows as a divergence. */
  private observation = '';

  constructor(
    private readonly stage: Stage,
    private readonly caller: Caller,
    private readonly box: Sandbox,
    private readonly dice: Dice,
    private readonly diverging: boolean,
  ) {
    this.family = new Family(stage, caller);
  }

  async play(move: Move): Promise<unknown> {
    const { box, caller, stage } = this;
    const { label, sizeBytes } = move;
    const work = `sleep ${move.runMs / 1000}; count`;
    // It passes only if next to nothing but its own work is charged to it.
    const tight = { timeoutMs: move.runMs + 5 };
    switch (move.kind) {
      case 'turn':
        return this.observe(await this.exec(label, `${work}; echo ${await this.sample(label)}`));
      case 'exec':
        return this.observe(await this.exec(label, `${work}; exit ${sizeBytes % 3}`, tight));
      case 'streamed':
        return this.streamed(label, `echo first; ${work}; echo second; ${work}`);
      case 'timed-out':
        return this.exec(label, `count; ${work}`, { timeoutMs: move.runMs / 2 });
      case 'large-output':
        return this.exec(label, `${work}; fill ${sizeBytes}`);
      case 'stdin':
        return this.exec(label, `${work}; cat`, { stdin: Buffer.alloc(sizeBytes, label) });
      case 'secret':
        return this.streamed(label, `echo $TOKEN; ${work}; echo it is $TOKEN`);
      case 'shell':
        this.show(`${label}a`, await box.shell(`: ${label}a; export X=${label}; ${work}`));
        return this.observe(this.show(`${label}b`, await box.shell(`: ${label}b; echo $X`)));
      case 'spawn':
      case 'spawn-fed':
      case 'spawn-killed':
        return this.background(move, work);
      case 'file':
        return this.file(`/${label}`, Buffer.alloc(sizeBytes, `${box.name} ${label}`));
      case 'missing-file':
        return box.files.read(`/${label}`).then(
          () => stage.verdict.violate('true-result', `${caller.name} reads a file that ${box.id} lacks.`),
          (error: unknown) => {
            if (!hasCode(error, 'file-not-found')) throw error;
            stage.callers.failed(caller.name, box.name, box.id, error);
          },
        );
      case 'branches':
        return all(['x', 'y', 'z'].map((branch) => this.branch(label + branch, move)));
      case 'overlap':
        return all([this.exec(`${label}a`, work), this.exec(`${label}b`, 'count')]);
      case 'hungry': {
        const { memoryMb } = move;
        const needs = `keep ${memoryMb >> 3}; cache ${memoryMb >> 2}; hold ${memoryMb}`;
        return this.observe(await this.exec(label, `${needs}; ${work}`, tight));
      }
      case 'greedy':
        return this.exec(label, `${work}; hold 1000000`);
      case 'paused':
        return this.replaying || this.pause(0, this.dice.chance(0.5));
      case 'paused-midway':
        return all([this.exec(label, work, tight), this.pause(move.runMs / 2, true)]);
      case 'snapshot':
        return this.family.snapshot(box, move);
      case 'fork':
      case 'fork-named':
        return this.family.fork(box, move);
      case 'annotate':
        return stage.callers.described(caller.name, await caller.client.annotate(box.name, { [label]: 1 }));
    }
  }

  private async exec(label: string, script: string, options: ExecOptions = {}): Promise<CommandResult> {
    const { box, stage, caller } = this;
    const command = `: ${label}; ${script}`;
    if (!this.diverging || !stage.facts.attempts.get(box.id)?.step(label)) {
      return this.show(label, await box.exec(command, options));
    }
    stage.fault('worker-diverging', `${caller.name} changes "${label}" of ${box.id}`);
    try {
      await box.exec(`${command}; true`, options);
      stage.verdict.violate(
        'divergence',
        `${caller.name} changed "${label}" of ${box.id}, and got a result.`,
      );
    } catch (error) {
      if (!hasCode(error, 'diverged')) throw error;
    }
    throw new DivergedOnPurpose();
  }

  private async pause(inMs: number, wake: boolean): Promise<void> {
    const { box, caller, dice, stage } = this;
    const ask = async (verb: 'pause' | 'wake'): Promise<void> => {
      const info = await stage.rests.settling(
        caller.name,
        verb,
        ({ created }) => created.id === box.id,
        () => box[verb](),
      );
      stage.callers.described(caller.name, info);
    };
    await sleep(caller.process, inMs);
    stage.facts.permit(box.name, 'paused');
    await ask('pause');
    await sleep(caller.process, stage.beats(dice.spread(0.01, 30)));
    if (wake) await ask('wake');
  }

  private async streamed(label: string, script: string): Promise<void> {
    let streamed = '';
    const result = await this.box.exec(`: ${label}; ${script}`, { onStdout: (text) => (streamed += text) });
    this.show(label, result, streamed);
  }

  /** The model gives another answer whenever it is asked, and sometimes fails. */
  private async sample(label: string): Promise<string> {
    const { box, caller, dice, stage } = this;
    const model = async (): Promise<string> => {
      await sleep(caller.process, stage.beats(dice.spread(0.01, 2)));
      if (dice.chance(0.1)) throw new ModelFailed();
      return `word${dice.integer(0, 1e9)}`;
    };
    for (;;) {
      try {
        const word = await box.remember(`turn-${label}`, model, { inputs: this.observation });
        stage.callers.gave(caller.name, box.id, `remember turn-${label}`, word);
        return word;
      } catch (error) {
        if (!(error instanceof ModelFailed)) throw error;
      }
    }
  }

  private async background({ kind, label }: Move, work: string): Promise<void> {
    const fed = kind === 'spawn-fed';
    const script = `: ${label}; ${work}${fed ? '; cat' : ''}`;
    const process = await this.box.spawn(script, { keepStdinOpen: fed });
    await this.exec(`${label}a`, 'count');
    if (kind === 'spawn-killed') await process.kill('SIGTERM');
    if (fed) await process.stdin.write(label);
    if (fed) await process.stdin.end();
    const result = this.show(label, await process.wait());
    if (fed && !result.stdout.endsWith(`\n${label}`)) {
      this.stage.verdict.violate('at-most-once', `"${label}" of ${this.box.id} was not fed exactly once.`);
    }
  }

  private async file(path: string, content: Buffer): Promise<void> {
    const { box, caller, stage } = this;
    await box.files.write(path, content);
    stage.callers.gave(caller.name, box.id, `write ${path}`, 'written');
    const read = await box.files.read(path);
    stage.callers.gave(
      caller.name,
      box.id,
      `read ${path}`,
      sha256(read).slice(0, 12),
      sha256(content).slice(0, 12),
    );
  }

  /** Branches reach their steps in another order in every worker. */
  private async branch(label: string, { runMs }: Move): Promise<void> {
    for (const key of [`${label}1`, `${label}2`]) {
      await sleep(this.caller.process, this.dice.spread(1, runMs + 1));
      await this.exec(key, `sleep ${runMs / 4000}; count`, { key });
    }
  }

  private show(label: string, result: CommandResult, streamed?: string): CommandResult {
    this.stage.callers.commandGave(this.caller.name, this.box.id, label, result, streamed);
    this.replaying = result.replayed;
    return result;
  }

  private observe(result: CommandResult): void {
    this.observation = result.stdout;
  }
}
