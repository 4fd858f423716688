import { createMachine, transition } from 'xstate';
import type { SandboxEvent } from '../protocol/events.js';

export type Phase = 'creating' | 'running' | 'paused' | 'ended';

/** Which events may follow which, within one attempt. `created` starts the machine. */
const sandboxMachine = createMachine({
  id: 'sandbox',
  types: { events: {} as { type: SandboxEvent['type'] } },
  initial: 'creating',
  states: {
    creating: {
      on: { ready: 'running', opened: 'creating', annotated: 'creating', ended: 'ended' },
    },
    running: {
      on: {
        'step-accepted': 'running',
        captured: 'running',
        'port-opened': 'running',
        refused: 'running',
        'step-finished': 'running',
        opened: 'running',
        annotated: 'running',
        'deadline-set': 'running',
        reclaimed: 'running',
        held: 'running',
        'hold-lifted': 'running',
        paused: 'paused',
        ended: 'ended',
      },
    },
    paused: {
      on: {
        woken: 'running',
        // A command may end just before it is frozen.
        'step-finished': 'paused',
        captured: 'paused',
        refused: 'paused',
        opened: 'paused',
        annotated: 'paused',
        'deadline-set': 'paused',
        paused: 'paused',
        ended: 'ended',
      },
    },
    // Not a final state, since a reward often comes after the sandbox is gone.
    ended: { on: { annotated: 'ended' } },
  },
});

function transitionsFrom(phase: Phase): Map<string, Phase> {
  const snapshot = sandboxMachine.resolveState({ value: phase, context: {} });
  return new Map(
    (sandboxMachine.events as SandboxEvent['type'][])
      .filter((type) => snapshot.can({ type }))
      .map((type) => [type, transition(sandboxMachine, snapshot, { type })[0].value as Phase]),
  );
}

// transition() costs several times what reading an event does, and depends on the phase and the type alone.
const TRANSITIONS: Record<Phase, Map<string, Phase>> = {
  creating: transitionsFrom('creating'),
  running: transitionsFrom('running'),
  paused: transitionsFrom('paused'),
  ended: transitionsFrom('ended'),
};

/** Null if the event is unknown, or cannot happen in this phase. */
export function nextPhase(phase: Phase, type: string): Phase | null {
  return TRANSITIONS[phase].get(type) ?? null;
}
