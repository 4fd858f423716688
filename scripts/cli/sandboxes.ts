// `rollbox ls`, `stop`, `pause`, `wake` and `fault`.
import { failure, hasCode } from '../../actors/protocol/errors.js';
import type { Labels } from '../../actors/protocol/fields.js';
import { SANDBOX_STATUSES, type SandboxInfo, type SandboxStatus } from '../../actors/protocol/info.js';
import type { FaultKind } from '../../sdk/client/types.js';
import { allRows, withSource, type SourceFlags } from '../replay/open-source.js';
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

function listExport(
  from: string,
  query: { labels?: Labels; statuses?: SandboxStatus[] },
): Promise<SandboxInfo[]> {
  return withSource({ from }, async (source) => {
    const sandboxes: SandboxInfo[] = [];
    for await (const { sandbox } of allRows((after) => source.rollouts({ ...query, after })))
      sandboxes.push(sandbox);
    return sandboxes;
  });
}

export async function list(
  options: SourceFlags & { label?: Labels; status?: string[]; json?: boolean },
): Promise<void> {
  const statuses = options.status && [...new Set(options.status.map(statusNamed))];
  const query = { labels: options.label, statuses };
  const sandboxes = await (options.from == null
    ? withCluster((client) => client.list(query))
    : listExport(options.from, query));
  if (options.json) return printJson(sandboxes);
  print(table(['NAME', 'STATUS', 'RESULT', 'STEPS', 'AGE', 'NODE', 'LABELS'], sandboxes.map(row)));
}

/** For each verb, what its count is called in JSON and in a sentence. */
const VERBS = { stop: ['stopped', 'Stopped'], pause: ['paused', 'Paused'], wake: ['woken', 'Woke'] } as const;

export async function act(
  verb: keyof typeof VERBS,
  names: string[],
  options: { label?: Labels; json?: boolean },
): Promise<void> {
  if (names.length > 0 === Boolean(options.label)) {
    throw failure('invalid', `Give either names or --label, as in "rollbox ${verb} --label job=run7".`);
  }
  const [field, done] = VERBS[verb];
  let count = 0;
  const notFound: string[] = [];
  await withCluster(async (client) => {
    for (const selector of options.label ? [{ labels: options.label }] : new Set(names)) {
      try {
        const reply: Record<string, number> = await client[verb](selector);
        count += reply[field] ?? 0;
        if (reply[field] === 0 && typeof selector === 'string')
          say(`${JSON.stringify(selector)} was not ${field}: it has ended, or another caller undid that.`);
      } catch (error) {
        if (!hasCode(error, 'not-found') || typeof selector !== 'string') throw error;
        say(`rollbox: ${error.message}`);
        notFound.push(selector);
      }
    }
  });
  if (notFound.length > 0) process.exitCode = EXIT.usage;
  if (options.json) printJson({ [field]: count, notFound });
  else print(`${done} ${counted(count, 'sandbox', 'sandboxes')}.`);
}

export async function fault(kind: FaultKind, name: string, options: { json?: boolean }): Promise<void> {
  const sandbox = await withCluster((client) => client.fault(name, kind));
  if (options.json) printJson(sandbox);
  else if (kind === 'superseded') print(`The worker of ${JSON.stringify(name)} is superseded.`);
  else print(`${JSON.stringify(name)} is ${sandbox.status}.`);
}
