// How sandboxes end, and whom each ending blames.
import { isBackground, isCapture } from '../protocol/actions.js';
import { errorData, failure, type ErrorData, type RollboxError } from '../protocol/errors.js';
import type { Ended } from '../protocol/events.js';
import { awaitedCapture } from './fork.js';
import type { SandboxState } from './state.js';

const RESTART = "Pass ifExists: 'restart' to begin again.";
const MASK = `This is not the model's fault: mask the rollout. ${RESTART}`;

/** Gives the event that ends a live sandbox. */
export type Ending = (state: SandboxState) => Ended;

const quoted = (state: SandboxState): string => JSON.stringify(state.info.name);

function ending(reason: Ended['reason'], error: (name: string, state: SandboxState) => ErrorData): Ending {
  return (state) => ({ type: 'ended', reason, error: error(quoted(state), state) });
}

export const stopped = (caller: string | null | undefined): Ending =>
  ending('stopped', (name) =>
    errorData('stopped', `Sandbox ${name} was stopped${caller ? ` by ${caller}` : ''}. ${RESTART}`),
  );

export const restarted: Ending = ending('restarted', (name) =>
  errorData('superseded', `Sandbox ${name} was restarted by another worker. Leave it to that worker.`),
);

export const lost = (cause: string): Ending =>
  ending('lost', (name) => errorData('lost', `Sandbox ${name} is lost: ${cause}. ${MASK}`));

export const crashed = (cause: string): Ending =>
  ending('failed', (name) =>
    errorData(
      'crashed',
      `Sandbox ${name} was ended from inside: ${cause}. Score that as the rollout's doing.`,
    ),
  );

export const evicted = (cause: string): Ending =>
  ending('evicted', (name) => errorData('evicted', `Sandbox ${name} was evicted: ${cause}. ${MASK}`));

export const filledDisk = (cause: string): Ending =>
  ending('evicted', (name) =>
    errorData(
      'disk-full',
      `Sandbox ${name} was stopped for filling its node's disk: ${cause}. If the task needs that much, set diskMb.`,
    ),
  );

export const failedToStart = (cause: string): Ending =>
  ending('failed', (name) => {
    // A backend's own error is whole sentences, and has its next move.
    const rest = cause.endsWith('.') ? `. ${cause}` : `: ${cause}. Run "rollbox doctor" on its node.`;
    return errorData('start-failed', `Sandbox ${name} could not start${rest}`);
  });

export const unfitImage = ({ message, details }: RollboxError): Ending =>
  ending('failed', (name) =>
    errorData('invalid', `Sandbox ${name} could not start. ${message}`, { details }),
  );

export const idledOut: Ending = ending('expired', (name, { spec }) =>
  errorData(
    'expired',
    `Sandbox ${name} was idle for ${spec.idleTimeoutMs} ms. Raise idleTimeoutMs. ${RESTART}`,
  ),
);

export const leftPaused: Ending = ending('expired', (name, { spec }) =>
  errorData(
    'expired',
    `Sandbox ${name} was paused for ${spec.pausedTimeoutMs} ms. Raise pausedTimeoutMs. ${RESTART}`,
  ),
);

/** A snapshot or a fork waits for the platform, and so do the steps behind it. */
function isWorking(state: SandboxState): boolean {
  const until = awaitedCapture(state)?.number ?? Infinity;
  return state.open.some(
    ({ number, action }) => number < until && !isBackground(action) && !isCapture(action),
  );
}

/** A command that is still running has used the time up, and must gain nothing by that. */
export const outlived: Ending = ending('expired', (name, state) =>
  errorData('expired', `Sandbox ${name} reached its lifetimeMs of ${state.spec.lifetimeMs}. ${RESTART}`, {
    blame: isWorking(state) ? 'workload' : 'caller',
  }),
);

/** The events that end attempt `id`: none if it has ended already. */
export function decideEnd(state: SandboxState | null, id: string, how: Ending): Ended[] {
  return state?.info.id === id && state.phase !== 'ended' ? [how(state)] : [];
}

/** The end of a step that was open when its sandbox ended. */
export function cutShort(state: SandboxState, number: number): ErrorData {
  const error = state.info.error as ErrorData;
  if (state.info.status !== 'lost') return error;
  return errorData(
    'outcome-unknown',
    `Step ${number} may or may not have run, and will not be run again. ${error.message}`,
  );
}

export function superseded(state: SandboxState): RollboxError {
  return failure('superseded', `Another worker has taken over ${quoted(state)}. Leave it to that worker.`);
}

export function notFound(name: string): RollboxError {
  return failure(
    'not-found',
    `There is no sandbox ${JSON.stringify(name)}. \`rollbox ls\` lists those that have not been purged.`,
  );
}
