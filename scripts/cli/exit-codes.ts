import { constants } from 'node:os';
import type { CommandEnd } from '../../actors/protocol/results.js';

export const EXIT = {
  ok: 0,
  /** Rollbox or its machines failed, or what was checked does not hold. */
  failure: 1,
  /** The command line or the input is wrong. */
  usage: 2,
  /** `exec` and `shell` pass their command's code on, so their own are those of timeout(1). */
  timedOut: 124,
  notRun: 125,
} as const;

export function signalExitCode(signal: string): number {
  return 128 + (constants.signals[signal as NodeJS.Signals] ?? constants.signals.SIGKILL);
}

export function commandExitCode(end: Pick<CommandEnd<unknown>, 'outcome' | 'exitCode' | 'signal'>): number {
  if (end.outcome === 'timed-out') return EXIT.timedOut;
  return end.exitCode ?? signalExitCode(end.signal ?? 'SIGKILL');
}
