import { hasCode } from '../../actors/protocol/errors.js';
import { FAULT_KINDS } from '../../actors/protocol/operations.js';
import { OPERATOR } from '../judge/journals.js';
import type { Caller } from '../world/cluster.js';
import type { Dice } from '../world/dice.js';
import { Site } from '../world/process.js';
import { JOB_LABELS } from './rollout.js';
import type { Stage } from './stage.js';

const ACTS = ['attach', 'attach', 'fork', 'fault', 'stop-by-label', 'history', 'list'] as const;

/** Somebody at the command line, who acts on sandboxes while their workers run. */
export class Operator {
  readonly caller: Caller;
  private commands = 0;

  constructor(
    private readonly stage: Stage,
    private readonly dice: Dice,
  ) {
    this.caller = stage.cluster.startCaller(new Site(OPERATOR), OPERATOR, stage.beats(20));
  }

  /** Pauses one rollout or the whole job. Mostly it wakes them again; else a step does, or they expire. */
  async pause(name: string, job: readonly string[], forMs: number): Promise<void> {
    const { stage, dice } = this;
    const { callers, facts, rests } = stage;
    const selector = dice.pick([name, { labels: { rollout: name } }, { labels: JOB_LABELS }]);
    const names = typeof selector !== 'string' && selector.labels === JOB_LABELS ? job : [name];
    const ask = async (verb: 'pause' | 'wake'): Promise<void> => {
      const absent = callers.mayBeAbsent(name);
      try {
        await rests.settling<unknown>(
          OPERATOR,
          verb,
          ({ created }) => names.includes(created.name),
          () => this.caller.client[verb](selector),
        );
      } catch (error) {
        if (!absent || !hasCode(error, 'not-found')) callers.failed(OPERATOR, name, null, error);
      }
    };
    stage.fault('operator-pause', JSON.stringify(selector));
    for (const one of names) facts.permit(one, 'paused');
    await ask('pause');
    await stage.pause(forMs);
    if (dice.chance(0.85)) await ask('wake');
  }

  async act(name: string): Promise<void> {
    const { stage, dice } = this;
    const { callers, facts } = stage;
    const { client } = this.caller;
    const act = dice.pick(ACTS);
    stage.fault('operator', `${act} on ${name}`);
    const absent = callers.mayBeAbsent(name);
    try {
      if (act === 'attach') {
        const box = await client.attach(name);
        const label = `peek${++this.commands}`;
        callers.commandGave(OPERATOR, box.id, label, await box.exec(`: ${label}; count`));
      } else if (act === 'fork') {
        const box = await client.attach(name);
        const label = `peek${++this.commands}`;
        for (const child of await box.fork(2, { labels: { move: label } })) {
          facts.permit(child.name, 'stopped');
          await child.stop().catch((error: unknown) => callers.failed(OPERATOR, child.name, child.id, error));
        }
      } else if (act === 'fault') {
        const kind = dice.pick(FAULT_KINDS);
        facts.permit(name, kind);
        callers.described(OPERATOR, await client.fault(name, kind));
      } else if (act === 'stop-by-label') {
        facts.permit(name, 'stopped');
        await client.stop({ labels: { rollout: name } });
      } else if (act === 'history') {
        callers.described(OPERATOR, (await client.history(name)).sandbox);
      } else {
        for (const info of await client.list({ labels: JOB_LABELS })) callers.described(OPERATOR, info);
      }
    } catch (error) {
      if (!absent || !hasCode(error, 'not-found')) callers.failed(OPERATOR, name, null, error);
    }
  }
}
