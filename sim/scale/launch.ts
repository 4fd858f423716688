import { fork } from 'node:child_process';
import { freemem } from 'node:os';
import { failure } from '../../actors/protocol/errors.js';
import type { Sample, ScaleResult } from './figures.js';
import type { OnProgress } from './run.js';
import type { Scenario } from './scenario.js';

const BASE_MB = 512;
/** About what a run needs for each sandbox, in and outside the heap. */
const SANDBOX_KB = 12;

export type JobMessage =
  { readonly phase: string; readonly sample: Sample } | { readonly result: ScaleResult };

/** Plays a scenario in a process of its own, whose heap is sized for it. */
export function launchScenario(
  scenario: Scenario,
  seed: number,
  onProgress?: OnProgress,
): Promise<ScaleResult> {
  const { sandboxes } = scenario.workload;
  const neededMb = Math.ceil(BASE_MB + (sandboxes * SANDBOX_KB) / 1024);
  const freeMb = Math.floor(Math.min(freemem(), process.constrainedMemory() || Infinity) / 2 ** 20);
  if (neededMb > freeMb) {
    throw failure(
      'invalid',
      `Simulating ${sandboxes} sandboxes needs about ${neededMb} MiB, and ${freeMb} MiB are free. ` +
        'Pass a smaller --nodes, which keeps the load on each node the same.',
    );
  }
  // A large young generation lets what a request allocates die before it is promoted.
  const heap = [
    `--max-old-space-size=${neededMb + 1024}`,
    '--min-semi-space-size=64',
    '--max-semi-space-size=128',
  ];
  const child = fork(new URL('./scenario-job.js', import.meta.url), [JSON.stringify({ scenario, seed })], {
    execArgv: [...process.execArgv, ...heap],
  });
  return new Promise((resolve, reject) => {
    child.on('message', (message: JobMessage) => {
      if ('result' in message) resolve(message.result);
      else onProgress?.(message.phase, message.sample);
    });
    child.on('error', reject).on('close', (code, signal) => {
      reject(
        failure(
          'internal',
          `The simulation ended with ${signal ?? code}. If it ran out of memory, pass a smaller --nodes.`,
        ),
      );
    });
  });
}
