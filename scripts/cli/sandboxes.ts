// `rollbox ls`, `stop` and `fault`.
import { failure, hasCode } from '../../actors/protocol/errors.js';
import type { Labels } from '../../actors/protocol/fields.js';
import { SANDBOX_STATUSES, type SandboxInfo, type SandboxStatus } from '../../actors/protocol/info.js';
import type { FaultKind } from '../../sdk/client/types.js';
import { withCluster } from './connection.js';
import { EXIT } from './exit-codes.js';
import { counted, print, printJson, say, table } from './print.js';
import { showDuration } from './values.js';

function statusNamed(text: string): SandboxStatus {
  const status = SANDBOX_STATUSES.find((known) => known === text);
  if (status) return status;
  throw failure('invalid', `"${text}" is not a status. Give one of ${SANDBOX_STATUSES.join(', ')}.`);
}

function row({ name, status, annotations, stepCount, createdAtMs, node, labels }: SandboxInfo): string[] {
  const result = typeof annotations.status === 'string' ? annotations.status.slice(0, 20) : '';
  const shownLabels = Object.entries(labels).map((pair) => pair.join('='));
  return [
    name,
    status,
    result,
    `${stepCount}`,
    showDuration(Date.now() - createdAtMs),
    node,
    `${shownLabels}`,
  ];
}

export async function list(options: { label?: Labels; status?: string[]; json?: boolean }): Promise<void> {
  const statuses = options.status && [...new Set(options.status.map(statusNamed))];
  const sandboxes = await withCluster((client) => client.list({ labels: options.label, statuses }));
  if (options.json) return printJson(sandboxes);
  print(table(['NAME', 'STATUS', 'RESULT', 'STEPS', 'AGE', 'NODE', 'LABELS'], sandboxes.map(row)));
}

export async function stop(names: string[], options: { label?: Labels; json?: boolean }): Promise<void> {
  if (names.length > 0 === Boolean(options.label)) {
    throw failure('invalid', 'Give either names or --label, as in "rollbox stop --label job=run7".');
  }
  let stopped = 0;
  const notFound: string[] = [];
  await withCluster(async (client) => {
    if (options.label) ({ stopped } = await client.stop({ labels: options.label }));
    for (const name of new Set(names)) {
      try {
        stopped += (await client.stop(name)).stopped;
      } catch (error) {
        if (!hasCode(error, 'not-found')) throw error;
        say(`rollbox: ${error.message}`);
        notFound.push(name);
      }
    }
  });
  if (notFound.length > 0) process.exitCode = EXIT.usage;
  if (options.json) printJson({ stopped, notFound });
  else print(`Stopped ${counted(stopped, 'sandbox', 'sandboxes')}.`);
}

export async function fault(kind: FaultKind, name: string, options: { json?: boolean }): Promise<void> {
  const sandbox = await withCluster((client) => client.fault(name, kind));
  if (options.json) printJson(sandbox);
  else if (kind === 'superseded') print(`The worker of ${JSON.stringify(name)} is superseded.`);
  else print(`${JSON.stringify(name)} is ${sandbox.status}.`);
}
