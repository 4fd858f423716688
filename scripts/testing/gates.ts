// Holds a rollout in the middle of a step, so that whatever a test does to it happens there by construction.
import { hasCode, RollboxError } from '../../actors/protocol/errors.js';
import type { Client, History } from '../../sdk/index.js';
import { until } from './test-node.js';

/** A script that stays in flight until its gate is opened. */
export function gate(name: string): string {
  return `touch /tmp/held-${name}; until [ -e /tmp/open-${name} ]; do sleep 0.2; done`;
}

export function untilHistory(client: Client, sandbox: string, shows: (history: History) => boolean) {
  return until(`the history of ${sandbox} shows ${shows}`, () =>
    client
      .history(sandbox)
      .then(shows, (error) => (hasCode(error, 'not-found') ? false : Promise.reject(error))),
  );
}

/** Resolves once the script is running inside the sandbox's live attempt. */
export async function untilHeld(client: Client, sandbox: string, name: string): Promise<void> {
  const holds = ({ action }: History['steps'][number]) => `${action.command}`.includes(gate(name));
  await untilHistory(
    client,
    sandbox,
    ({ sandbox, steps }) => sandbox.status === 'running' && steps.some(holds),
  );
  await (await client.attach(sandbox)).exec(`until [ -e /tmp/held-${name} ]; do sleep 0.05; done`);
}

export async function openGate(client: Client, sandbox: string, name: string): Promise<void> {
  // The rollout may go on to kill every process, and stop the sandbox, before this step has its result.
  await (await client.attach(sandbox)).files.write(`/tmp/open-${name}`, '').catch((error) => {
    if (!(error instanceof RollboxError) || error.retryable) throw error;
  });
}
