// Which faults come when. A round's faults strike together, and the next round waits for the cluster to recover.
import type { Inflicted } from './evidence.js';
import { FAULT_GROUPS, FAULTS, type FaultKind, type Victims } from './faults.js';
import { fractionOf, SERVERS, type Host } from './site.js';
import type { Stage } from './stage.js';

export type Round = readonly FaultKind[];

const STEPS_BETWEEN = 20;

/** Every kind of fault, once. */
export const TOUR: readonly Round[] = [
  ['worker-killed', 'daemon-killed'],
  ['worker-frozen', 'daemon-frozen'],
  ['workers-deaf', 'node-mute', 'nats-cut-off'],
  ['machine-dies'],
  ['nats-killed', 'node-deaf'],
  ['owner-frozen', 'nats-frozen'],
  ['node-cut-off', 'nats-deaf'],
  ['nats-outage'],
];

function pick<T>(choices: readonly T[], ...words: (string | number)[]): T {
  return choices[Math.floor(choices.length * fractionOf(...words))] as T;
}

/** One fault for sure, and from each other group one with even odds. */
export function randomRound(seed: number, number: number): Round {
  const sure = pick(FAULT_GROUPS, seed, number, 'group');
  return FAULT_GROUPS.flatMap((group, index) =>
    group === sure || fractionOf(seed, number, 'joins', index) < 0.5
      ? [pick(group, seed, number, index)]
      : [],
  );
}

async function victimsFor(stage: Stage, seed: number, number: number): Promise<Victims> {
  const { workers } = stage;
  const [round, from] = [String(number), workers.told.length];
  workers.hold(round);
  const held = await stage.until('a rollout nears its end', () =>
    workers.told
      .slice(from)
      .flatMap((told) => (told.type === 'held' && told.round === round ? [told] : []))
      .find(({ worker }) => workers.isCurrent(worker)),
  );
  const server = pick(SERVERS, seed, number, 'server');
  return { worker: workers.named(held.worker), node: held.node as Host, server };
}

export interface RoundSetup {
  readonly seed: number;
  readonly number: number;
  readonly onStruck: (kind: FaultKind, victim: string) => void;
  readonly onUndone: (fault: Inflicted) => void;
}

export async function playRound(stage: Stage, round: Round, setup: RoundSetup): Promise<void> {
  const victims = await victimsFor(stage, setup.seed, setup.number);
  let striking = round.length;
  const inflict = async (kind: FaultKind): Promise<void> => {
    const begunAtMs = Date.now();
    const { victim, last, undo } = await FAULTS[kind](stage, victims);
    const fromMs = Date.now();
    setup.onStruck(kind, victim);
    if (--striking === 0) stage.workers.release();
    try {
      await last();
    } finally {
      setup.onUndone({ kind, victim, begunAtMs, fromMs, toMs: Date.now() });
      await undo();
    }
  };
  // None may still be at work when a failure of another ends the run.
  for (const outcome of await Promise.allSettled(round.map(inflict))) {
    if (outcome.status === 'rejected') throw outcome.reason;
  }
  const undoneAtMs = Date.now();
  await stage.until('all nodes serve again', () => stage.witness.allServeSince(undoneAtMs));
  await stage.progress(STEPS_BETWEEN);
}
