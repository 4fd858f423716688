import type { Test } from 'tap';
import { DEFAULT_SETTINGS, type NodeSettings } from '../../actors/settings.js';
import type { Client } from '../../sdk/client/client.js';
import type { Plan } from '../chaos/plan.js';
import { Stage } from '../chaos/stage.js';
import { Site } from '../world/process.js';
import type { Costs } from '../world/world.js';

export const GRACE_MS = 15_000;
const DAY_MS = 24 * 3_600_000;

export const PLAIN_COSTS: Costs = {
  hopMs: 0.2,
  jitter: 1,
  appendBusyMs: 0,
  daemonBusyMs: 0,
  storeTimeoutMs: 1000,
  lateMs: 1000,
  deadClientMs: 5000,
  createMs: 20,
  createBusyMs: 0,
  destroyMs: 10,
  guestHopMs: 0.1,
};

export interface Setting {
  readonly nodes?: number;
  readonly pageMessages?: number;
  readonly memory?: Plan['memory'];
  readonly settings?: Partial<NodeSettings>;
  readonly costs?: Partial<Costs>;
}

/** Plays a script on a cluster that has no fault but the script's own, under the same judges as a seed. */
export async function race(
  t: Test,
  { nodes = 1, pageMessages = 100, memory = { memoryMb: 65_536, swapMb: 0 }, settings, costs }: Setting,
  script: (stage: Stage, worker: (name: string) => Client) => Promise<void>,
): Promise<void> {
  const plan: Plan = {
    ...{
      seed: 1,
      nodes,
      pageMessages,
      memory,
      crowded: false,
      forking: false,
      shards: 2,
      rollouts: 0,
      slow: false,
      skewMsMax: 0,
    },
    ...{ stormMs: 0, episodes: [], episodeGapMs: 0, odds: {}, idleTimeoutMs: DAY_MS, retryForMs: 600_000 },
    settings: { ...DEFAULT_SETTINGS, graceMs: GRACE_MS, ...settings },
    costs: { ...PLAIN_COSTS, ...costs },
  };
  const stage = new Stage(plan);
  let over = false;
  stage
    .pause(stage.beats(3))
    .then(() => script(stage, (name) => stage.cluster.startCaller(new Site(name), name).client))
    .then(
      () => (over = true),
      (error) => stage.verdict.threw(error),
    );
  await stage.run(stage.beats(2000), () => over);
  const { violations } = stage.verdict;
  t.same({ over, violations }, { over: true, violations: [] }, 'the script ends with no violation');
  if (!t.passing()) t.comment(stage.transcript.lines().slice(-60).join('\n'));
}

/** The code of the error that a call ends with. */
export function codeOf(call: Promise<unknown>): Promise<string> {
  return call.then(
    () => 'no error',
    (error) => error.code,
  );
}
