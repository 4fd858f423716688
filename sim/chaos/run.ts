import type { RarePath } from '../../actors/ports/world.js';
import { DEFAULT_SETTINGS } from '../../actors/settings.js';
import type { Violation } from '../judge/verdict.js';
import { leftovers } from './leaks.js';
import { Nemesis } from './nemesis.js';
import { THREE_HOURS_MS, drawPlan, type Plan } from './plan.js';
import { drawProgram } from './program.js';
import { Rollout } from './rollout.js';
import { Stage } from './stage.js';
import { Tenants } from './tenants.js';

/** Enough for the rollouts to pass one by one through a cluster with room for a single sandbox. */
const SETTLE_BEATS = 2500;

export interface SeedResult {
  readonly seed: number;
  /** The same for the same seed and the same code. */
  readonly digest: string;
  readonly violations: readonly Violation[];
  readonly virtualMs: number;
  readonly events: number;
  readonly sandboxes: number;
  readonly steps: number;
  readonly faults: Readonly<Partial<Record<string, number>>>;
  readonly paths: Readonly<Partial<Record<RarePath, number>>>;
  readonly plan: Plan;
  /** Null unless it was asked for, or there is a violation. */
  readonly transcript: readonly string[] | null;
}

/** A storm of faults over some rollouts, then calm, in which everything must come to an end. */
async function play(stage: Stage): Promise<void> {
  const { plan, verdict, facts, settings } = stage;
  const { store } = stage.cluster;
  const dice = stage.world.dice('programs');
  const rollouts = Array.from({ length: plan.rollouts }, (_, at) => {
    const rollout = new Rollout(stage, drawProgram(`r${at + 1}`, dice, plan));
    rollout.startWorker(
      plan.crowded || dice.chance(0.3) ? stage.beats(2) : dice.between(0, 0.7 * plan.stormMs),
    );
    // Two workers race to create it.
    if (dice.chance(0.1)) for (let twin = 0; twin < 2; twin++) rollout.startWorker(stage.beats(2));
    return rollout;
  });
  const tenants = plan.tenants ? new Tenants(stage) : null;
  const nemesis = new Nemesis(stage, rollouts);
  void nemesis.storm();
  await stage.run(plan.stormMs);

  /** Runs until `missing()` is empty, and says whether it came to that. */
  const demand = async (
    check: Violation['check'],
    limitMs: number,
    missing: () => string[],
  ): Promise<boolean> => {
    const deadlineMs = stage.nowMs + limitMs;
    while (verdict.violations.length === 0) {
      const still = missing();
      if (still.length === 0) return true;
      if (stage.nowMs >= deadlineMs)
        verdict.violate(check, `Long after the last fault, ${still.join('; ')}.`);
      else await stage.run(stage.beats(5));
    }
    return false;
  };
  const settleMs = stage.beats(SETTLE_BEATS) + (plan.slow ? THREE_HOURS_MS : 0);
  const unsettled = (): string[] => [
    ...[...stage.episodes].map(({ kind }) => `the ${kind} has not ended`),
    ...rollouts.filter(({ settled }) => !settled).map(({ program }) => `${program.name} has not finished`),
    ...(tenants?.busy ? ['the tenants have not finished'] : []),
  ];
  // Rollouts may queue for long, but some sandbox's journal must grow whenever room or an expiry is due.
  const stallMs = plan.idleTimeoutMs + 2 * plan.skewMsMax + 8 * settings.graceMs;
  const written = (): number => store.streams.slice(0, -1).reduce((sum, { length }) => sum + length, 0);
  for (let before = written(); unsettled().length > 0; before = written()) {
    const stalled = (): string[] => (written() === before || stage.nowMs > settleMs ? unsettled() : []);
    if (!(await demand('liveness', stallMs, stalled))) return;
  }
  stage.transcript.note('calm', 'every rollout has finished');
  // Whatever was held up on the way lands first.
  await stage.run(stage.lagMsMax);

  const purges = settings.retentionMs < DEFAULT_SETTINGS.retentionMs;
  const live = (): string[] => facts.live().map(({ title }) => `${title} has not ended`);
  if (!(await demand('liveness', stallMs, live))) return;
  const cleanUpMs = 8 * settings.graceMs + (purges ? 3 * (settings.retentionMs + 2 * plan.skewMsMax) : 0);
  if (!(await demand('no-leak', cleanUpMs, () => leftovers(stage, nemesis.deadForGood, purges)))) return;
  let held = tenants ? ['a quota is still in use, or its project cannot be deleted'] : [];
  tenants?.clearOut().then(
    () => (held = []),
    (error: unknown) => verdict.threw(error),
  );
  if (!(await demand('no-leak', cleanUpMs, () => held))) return;
  let uncollected = ['the last collection has not ended'];
  nemesis.curator.clearOut().then(
    (left) => (uncollected = left),
    (error: unknown) => verdict.threw(error),
  );
  await demand('no-leak', cleanUpMs, () => uncollected);
}

export async function runSeed(seed: number, withTranscript = false): Promise<SeedResult> {
  const plan = drawPlan(seed);
  const stage = new Stage(plan);
  await play(stage);
  const { world, transcript, facts, verdict } = stage;
  transcript.absorb(String(world.scheduler.tasksRun));
  const violations = verdict.violations.map((one) => ({ ...one, message: transcript.readable(one.message) }));
  return {
    seed,
    digest: transcript.digest(),
    violations,
    virtualMs: Math.round(world.nowMs),
    events: world.scheduler.tasksRun,
    sandboxes: facts.attempts.size,
    steps: [...facts.attempts.values()].reduce((sum, { steps }) => sum + steps.length, 0),
    faults: world.faults.counts,
    paths: world.paths.counts,
    plan,
    transcript: withTranscript || violations.length > 0 ? transcript.lines() : null,
  };
}
