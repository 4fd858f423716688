import { hasCode, RollboxError } from '../../actors/protocol/errors.js';
import { projectIdOf, ROOT_PROJECT, type Quota } from '../../actors/protocol/projects.js';
import type { Client } from '../../sdk/client/client.js';
import { OPERATOR } from '../judge/journals.js';
import type { Dice } from '../world/dice.js';
import { Site } from '../world/process.js';
import type { Stage } from './stage.js';

const TEAM_NAME = 'the team';
const TEAM = projectIdOf(ROOT_PROJECT, TEAM_NAME);
const WORKERS = 4;
const ROUNDS = 3;
const EXCUSABLE = ['quota', 'not-found', 'expired', 'stopped', 'superseded'];

/** A team whose workers want more than its quota: in its project, and in sub-projects that come and go. */
export class Tenants {
  busy = true;
  private readonly dice: Dice;
  private readonly quota: Quota & { readonly sandboxes: number };
  private readonly owner: Client;
  /** Sandboxes that lasting sub-projects were granted. */
  private granted = 0;
  private callers = 0;

  constructor(private readonly stage: Stage) {
    const dice = (this.dice = stage.world.dice('tenants'));
    this.quota = {
      sandboxes: dice.integer(1, 4),
      cpus: dice.pick([null, 1.5, 2]),
      memoryMb: dice.pick([null, null, 512]),
      creationsPerSecond: dice.pick([null, null, 300 / stage.beats(1)]),
    };
    this.owner = this.clientIn(ROOT_PROJECT);
    this.play().then(
      () => (this.busy = false),
      (error: unknown) => stage.verdict.threw(error),
    );
  }

  /** Once every sandbox has ended: all use must come back, and then the projects must go. */
  async clearOut(): Promise<void> {
    const { stage, owner } = this;
    for (;;) {
      const { used } = await this.insist(() => owner.projects.get(TEAM));
      if (used.sandboxes === 0 && used.cpus === 0 && used.memoryMb === 0) break;
      await stage.pause(stage.beats(2));
    }
    await this.insist(() => owner.projects.delete(TEAM));
    const left = await this.insist(() => owner.projects.list({ recursive: true }));
    if (left.length > 0) stage.verdict.violate('no-leak', `${left[0]!.id} has outlived its deletion.`);
  }

  private async play(): Promise<void> {
    const { stage, quota } = this;
    stage.quotas.expect(TEAM, null, quota);
    await this.insist(() => this.owner.projects.create(TEAM_NAME, { quota }));
    await Promise.all(Array.from({ length: WORKERS }, (_, at) => this.work(`t${at + 1}`)));
  }

  private async work(worker: string): Promise<void> {
    const { stage, dice } = this;
    const team = this.clientIn(TEAM);
    const kind = dice.pick(['team', 'team', 'granted', 'sharing', 'fleeting']);
    const id = kind === 'team' ? TEAM : projectIdOf(TEAM, worker);
    const quota =
      kind === 'granted' || (kind === 'fleeting' && dice.chance(0.5))
        ? { sandboxes: dice.integer(1, 2) }
        : {};
    const expiresInMs = kind === 'fleeting' && dice.chance(0.5) ? stage.beats(dice.between(1, 20)) : null;
    stage.quotas.expect(id, TEAM, quota);
    const made = kind === 'team' || (await this.tried(team.projects.create(worker, { quota, expiresInMs })));
    if (made && kind === 'granted' && (this.granted += quota.sandboxes ?? 0) > this.quota.sandboxes)
      stage.verdict.violate('quota', `${this.granted} of ${this.quota.sandboxes} sandboxes are handed on.`);

    const client = made ? this.clientIn(id) : team;
    const deletion = async (): Promise<void> => {
      await stage.pause(dice.between(0, stage.plan.stormMs / 2));
      await this.tried(team.projects.delete(id));
    };
    const deleted = kind === 'fleeting' && expiresInMs === null ? deletion() : null;
    for (let round = 1; round <= ROUNDS; round++) {
      await this.useSandbox(client, `${worker}.${round}`);
      // Workers begin their rounds together, so that their creations race.
      const roundMs = stage.plan.stormMs / ROUNDS;
      if (round < ROUNDS && stage.nowMs < stage.plan.stormMs)
        await stage.pause(roundMs - (stage.nowMs % roundMs));
    }
    await deleted;
  }

  private async useSandbox(client: Client, name: string): Promise<void> {
    const { stage, dice } = this;
    for (const what of ['stopped', 'restarted'] as const) stage.facts.permit(name, what);
    const size = { cpus: dice.pick([0.5, 1]), memoryMb: dice.pick([128, 256]) };
    const options = { name, ...size, idleTimeoutMs: stage.beats(40), labels: { tenant: name } };
    const hold = (): Promise<void> => stage.pause(stage.beats(dice.spread(0.5, 12)));
    let box = await this.tried(client.sandbox(options));
    if (!box) return;
    await hold();
    if (dice.chance(0.3)) box = await this.tried(client.sandbox({ ...options, ifExists: 'restart' }));
    const children = box && dice.chance(0.3) ? await this.tried(box.fork(dice.integer(1, 2))) : null;
    if (children) await hold();
    for (const one of [...(children ?? []), box]) if (one) await this.tried(one.stop());
  }

  private clientIn(project: string): Client {
    const name = `${OPERATOR}.tenant${++this.callers}`;
    return this.stage.cluster.startCaller(new Site(name), name, this.stage.beats(20), project).client;
  }

  private async insist<T>(call: () => Promise<T>): Promise<T> {
    for (;;) {
      try {
        return await call();
      } catch (error) {
        if (!hasCode(error, 'unavailable', 'store-full')) throw error;
        await this.stage.pause(this.stage.beats(1));
      }
    }
  }

  private async tried<T>(call: Promise<T>): Promise<T | null> {
    const { verdict } = this.stage;
    try {
      return await call;
    } catch (error) {
      if (!(error instanceof RollboxError)) verdict.threw(error);
      else if (
        (error.code === 'internal' && !('backend-failure' in this.stage.world.faults.counts)) ||
        (error.blame !== 'platform' && (error.blame !== 'caller' || !EXCUSABLE.includes(error.code)))
      )
        verdict.violate('blame', `A tenant gets ${error.code}: ${error.message}`);
      return null;
    }
  }
}
