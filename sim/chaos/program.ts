import { PRIORITIES, type SandboxOptions } from '../../actors/protocol/options.js';
import type { Dice } from '../world/dice.js';
import type { Plan } from './plan.js';

const MOVE_KINDS = [
  'turn',
  'turn',
  'exec',
  'streamed',
  'timed-out',
  'large-output',
  'stdin',
  'secret',
  'shell',
  'spawn',
  'spawn-fed',
  'spawn-killed',
  'file',
  'missing-file',
  'branches',
  'overlap',
  'annotate',
  'hungry',
  'hungry',
  'hungry',
  'hungry',
  'greedy',
  'paused',
  'paused-midway',
] as const;

const FAMILY_KINDS = ['snapshot', 'fork', 'fork-named'] as const;

export interface Move {
  readonly kind: (typeof MOVE_KINDS | typeof FAMILY_KINDS)[number];
  /** Picks among the ways to play it. */
  readonly variant: number;
  /** Unique in its program. It leads each command, so that the judge can tell the steps apart. */
  readonly label: string;
  readonly runMs: number;
  readonly sizeBytes: number;
  readonly memoryMb: number;
  /** The worker's pause before it, unless the step before was replayed. */
  readonly thinkMs: number;
}

/** What a rollout does. Every worker that takes it up runs the same program from the start. */
export interface Program {
  readonly name: string;
  readonly moves: readonly Move[];
  readonly ending: 'stop' | 'stop-and-delete' | 'abandon';
  readonly secret: string;
  readonly options: Pick<
    SandboxOptions,
    'idleTimeoutMs' | 'lifetimeMs' | 'priority' | 'pauseAfterMs' | 'pausedTimeoutMs'
  >;
}

export function drawProgram(name: string, dice: Dice, { settings, idleTimeoutMs, forking }: Plan): Program {
  const beatMs = settings.heartbeatMs;
  const moves = Array.from({ length: dice.integer(2, 7) }, (_, at) => ({
    kind: forking && dice.chance(0.4) ? dice.pick(FAMILY_KINDS) : dice.pick(MOVE_KINDS),
    variant: dice.integer(0, 419),
    label: `m${at + 1}`,
    runMs: Math.round(dice.spread(0.005, 8) * beatMs),
    // Inline, a blob of one chunk, and a blob of two.
    sizeBytes: dice.pick([0, 100, 100, 100, 70_000, 70_000, 70_000, 530_000]),
    memoryMb: dice.integer(50, 400),
    thinkMs: dice.spread(0.01, 6) * beatMs,
  }));
  const ending = dice.pick(['stop', 'stop', 'stop', 'stop', 'stop-and-delete', 'abandon'] as const);
  const busyMs = moves.reduce((sum, { kind, runMs, thinkMs }) => {
    const forksMs = kind.startsWith('fork') ? 8 * (settings.queueWaitMs + thinkMs) : 0;
    return sum + 2 * runMs + thinkMs + 2 * beatMs + forksMs;
  }, 0);
  return {
    name,
    moves,
    ending,
    secret: `secret-${dice.id()}`,
    options: {
      idleTimeoutMs: ending === 'abandon' ? dice.integer(20, 50) * beatMs : idleTimeoutMs,
      // Enough for its own work, and not for long pauses and holds as well.
      lifetimeMs: dice.chance(0.25) ? Math.round(busyMs) + 10 * beatMs : null,
      priority: dice.pick(PRIORITIES),
      pauseAfterMs: dice.chance(0.2) ? dice.integer(1, 4) * beatMs : null,
      pausedTimeoutMs: idleTimeoutMs,
    },
  };
}
