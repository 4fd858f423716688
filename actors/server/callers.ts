// What callers may ask: each operation's handler, and the checks that come before it.
import { admitHolder, requireRight } from '../credentials/authority.js';
import type { Credential } from '../credentials/records.js';
import { check } from '../protocol/check.js';
import { hasCode } from '../protocol/errors.js';
import { REQUESTS, type Operation } from '../protocol/operations.js';
import { rightNeeded } from '../protocol/rights.js';
import { CALL_HANDLERS } from './calls.js';
import { CREDENTIAL_HANDLERS } from './credentials.js';
import { IMAGE_HANDLERS } from './images.js';
import { annotate, deadline, drain, fault, find, pause, remove, stop, wake } from './lifecycle.js';
import { pauseMatching, stopMatching, wakeMatching } from './matching.js';
import { measure } from './measure.js';
import { open } from './open.js';
import { lineOf, type Handler, type Parts } from './parts.js';
import { processes } from './processes.js';
import { PORT_HANDLERS } from './ports.js';
import { PROJECT_HANDLERS } from './projects.js';
import { history, list, status } from './queries.js';
import { bodyOf, unknownOperation } from './request.js';
import { step, wait } from './steps.js';
import { usage } from './usage.js';
import { blobGet, blobPut, output, terminal } from './streams.js';

function fromArchive<O extends 'rollouts' | 'jobs' | 'search'>(operation: O): Handler<O> {
  return (parts, project, request) =>
    parts.places.searches.during(lineOf(parts, project), () =>
      parts.context.archive.ask(project, operation, request),
    );
}

const HANDLERS: { readonly [O in Operation]: Handler<O> } = {
  open,
  find,
  step,
  wait,
  output,
  processes,
  terminal,
  'blob-put': blobPut,
  'blob-get': blobGet,
  stop,
  annotate,
  deadline,
  measure,
  history,
  list,
  rollouts: fromArchive('rollouts'),
  jobs: fromArchive('jobs'),
  search: fromArchive('search'),
  pause,
  wake,
  'stop-matching': stopMatching,
  'pause-matching': pauseMatching,
  'wake-matching': wakeMatching,
  usage,
  delete: remove,
  status,
  drain,
  fault,
  ...PROJECT_HANDLERS,
  ...CALL_HANDLERS,
  ...CREDENTIAL_HANDLERS,
  ...PORT_HANDLERS,
  ...IMAGE_HANDLERS,
};

/** `holder` is null for the cluster's own token. */
export function handleCaller(
  parts: Parts,
  project: string,
  name: string,
  data: Uint8Array,
  holder: Credential | null,
): Promise<unknown> {
  if (!Object.hasOwn(HANDLERS, name)) throw unknownOperation(name, ' Is it older than the client?');
  const operation = name as Operation;
  const request = check(REQUESTS[operation], bodyOf(data), `${operation} request`);
  if (holder) requireRight(holder, rightNeeded(operation, request), operation);
  const handle = HANDLERS[operation] as Handler<Operation>;
  // Only now: until a holder is admitted, the project in its subject may be another's.
  return parts.places.requests.during(lineOf(parts, project), () => handle(parts, project, request, holder));
}

/** For a request that came with a project's credential. */
export async function handleHolder(
  parts: Parts,
  { id, project, operation }: { id: string; project: string; operation: string },
  data: Uint8Array,
): Promise<unknown> {
  const admit = (): Promise<Credential> => admitHolder(parts.keyring, parts.supervisor.projects, id, project);
  const holder = await admit().catch(async (error: unknown) => {
    if (!hasCode(error, 'denied')) throw error;
    await parts.directory.ruleOutStaleReads();
    return admit();
  });
  const value = await handleCaller(parts, project, operation, data, holder);
  // A request that was held may have outlasted its credential.
  if (operation !== 'credential-revoke') await parts.keyring.require(id);
  return value;
}
