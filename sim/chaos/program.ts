import type { Dice } from '../world/dice.js';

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
] as const;

export interface Move {
  readonly kind: (typeof MOVE_KINDS)[number];
  /** Unique in its program. It leads each command, so that the judge can tell the steps apart. */
  readonly label: string;
  readonly runMs: number;
  readonly sizeBytes: number;
  /** The worker's pause before it, unless the step before was replayed. */
  readonly thinkMs: number;
}

/** What a rollout does. Every worker that takes it up runs the same program from the start. */
export interface Program {
  readonly name: string;
  readonly moves: readonly Move[];
  readonly ending: 'stop' | 'stop-and-delete' | 'abandon';
  readonly secret: string;
  readonly idleTimeoutMs: number;
}

export function drawProgram(name: string, dice: Dice, beatMs: number, idleTimeoutMs: number): Program {
  const moves = Array.from({ length: dice.integer(2, 7) }, (_, at) => ({
    kind: dice.pick(MOVE_KINDS),
    label: `m${at + 1}`,
    runMs: Math.round(dice.spread(0.005, 8) * beatMs),
    // Inline, a blob of one chunk, and a blob of two.
    sizeBytes: dice.pick([0, 100, 100, 100, 70_000, 70_000, 70_000, 530_000]),
    thinkMs: dice.spread(0.01, 6) * beatMs,
  }));
  const ending = dice.pick(['stop', 'stop', 'stop', 'stop', 'stop-and-delete', 'abandon'] as const);
  return {
    name,
    moves,
    ending,
    secret: `secret-${dice.id()}`,
    idleTimeoutMs: ending === 'abandon' ? dice.integer(20, 50) * beatMs : idleTimeoutMs,
  };
}
