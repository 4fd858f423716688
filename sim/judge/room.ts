import { isBackground, type Action } from '../../actors/protocol/actions.js';
import { DEFAULTS } from '../../actors/protocol/limits.js';
import { interpret } from '../world/commands.js';

/** How a command ends on a machine with room to spare that never pauses it. Null for a step that is no command. */
export function endWithRoom(action: Action, memoryMb: number): string | null {
  if (!('command' in action) || typeof action.command !== 'string') return null;
  const script = interpret(action.command, { variables: {}, print() {}, count: () => 0 });
  let leftMs = action.timeoutMs ?? (isBackground(action) ? Infinity : DEFAULTS.timeoutMs);
  for (let step = script.next(); ; step = script.next()) {
    if (step.done) return `exited ${step.value}`;
    const need = step.value;
    if (typeof need === 'number' && (leftMs -= need) <= 0) return 'timed-out';
    if (typeof need === 'object' && need.how !== 'cache' && need.sizeMb > memoryMb) return 'out-of-memory';
  }
}
