import { failure } from '../protocol/errors.js';
import type { SandboxEvent } from '../protocol/events.js';
import { PORT_LIMITS } from '../protocol/ports.js';
import { decideWake } from './decide-rest.js';
import { requireRunning } from './decide-step.js';
import type { SandboxState } from './state.js';

/** What goes before a caller's bytes reach `port`. Only the first opening of each port is recorded. */
export function decidePort(state: SandboxState, port: number, caller: string): SandboxEvent[] {
  requireRunning(state);
  const woken = decideWake(state, `a caller connected to port ${port}`);
  if (state.ports.includes(port)) return woken;
  if (state.ports.length >= PORT_LIMITS.numbers) {
    throw failure(
      'quota',
      `A sandbox can be asked for at most ${PORT_LIMITS.numbers} different ports. Use one of the earlier ones.`,
    );
  }
  return [...woken, { type: 'port-opened', port, caller }];
}
