import { catchingUp, dismissal, matching, type PeerOperations } from '../cluster/ask.js';
import { admitHolder, requireRight } from '../credentials/authority.js';
import type { Credential } from '../credentials/records.js';
import type { BusMessage } from '../ports/bus.js';
import { check } from '../protocol/check.js';
import { decode, encode } from '../protocol/codec.js';
import { holderInboxPrefix, holderSubject, parseHolderSubject } from '../protocol/credentials.js';
import { errorData, failure, hasCode, messageOf, RollboxError } from '../protocol/errors.js';

import { LIMITS } from '../protocol/limits.js';
import { REQUESTS, type Operation, type Reply } from '../protocol/operations.js';
import { rightNeeded } from '../protocol/rights.js';
import * as subjects from '../protocol/subjects.js';
import { creation } from '../supervisor/creation.js';
import { CALL_HANDLERS } from './calls.js';
import { CREDENTIAL_HANDLERS } from './credentials.js';
import { IMAGE_HANDLERS } from './images.js';
import { annotate, deadline, drain, fault, find, pause, remove, stop, wake } from './lifecycle.js';
import { actHere, pauseMatching, stopMatching, wakeMatching } from './matching.js';
import { measure } from './measure.js';
import { open } from './open.js';
import type { Handler, Parts } from './parts.js';
import { processes } from './processes.js';
import { PORT_HANDLERS } from './ports.js';
import { PROJECT_HANDLERS } from './projects.js';
import { history, list, status } from './queries.js';
import { step, wait } from './steps.js';
import { usage } from './usage.js';
import { blobGet, blobPut, output, terminal } from './streams.js';

/** Requests that one node holds at once, long polls included. */
const REQUESTS_MAX = 200_000;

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
  rollouts: ({ context }, project, request) => context.archive.ask(project, 'rollouts', request),
  jobs: ({ context }, project, request) => context.archive.ask(project, 'jobs', request),
  search: ({ context }, project, request) => context.archive.ask(project, 'search', request),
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

function bodyOf(data: Uint8Array): unknown {
  if (data.length > LIMITS.requestBytes) {
    throw failure('invalid', `A request is at most ${LIMITS.requestBytes} bytes. Send large data as a file.`);
  }
  try {
    return decode(data);
  } catch {
    throw failure('invalid', 'A request must be one MessagePack map.');
  }
}

function handleCaller(
  parts: Parts,
  project: string,
  name: string,
  data: Uint8Array,
  holder: Credential | null,
): Promise<unknown> {
  if (!Object.hasOwn(HANDLERS, name)) {
    throw failure(
      'unsupported',
      `This node has no operation ${JSON.stringify(name)}. Is it older than the client?`,
    );
  }
  const operation = name as Operation;
  const request = check(REQUESTS[operation], bodyOf(data), `${operation} request`);
  if (holder) requireRight(holder, rightNeeded(operation, request), operation);
  return (HANDLERS[operation] as Handler<Operation>)(parts, project, request, holder);
}

async function handleHolder(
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

async function handlePeer(parts: Parts, name: string, data: Uint8Array): Promise<unknown> {
  const operation = name as keyof PeerOperations;
  if (operation === 'matching') return actHere(parts, check(matching, bodyOf(data), operation));
  if (operation === 'projects') return parts.steward.catchUp(check(catchingUp, bodyOf(data), operation).head);
  if (operation === 'dismiss')
    return parts.forks.dismiss(check(dismissal, bodyOf(data), operation)).then(() => null);
  if (operation !== 'create')
    throw failure('unsupported', `This node has no operation ${JSON.stringify(name)}.`);
  const outcome = await parts.supervisor.create(check(creation, bodyOf(data), operation));
  return { outcome, report: parts.supervisor.report() } satisfies PeerOperations['create']['reply'];
}

/** Answers workers and other nodes. Returns a function that stops it. */
export function serve(parts: Parts): () => void {
  const { bus, logger, node } = parts.context;
  let held = 0;
  let serving = true;

  async function answer(
    message: BusMessage,
    inboxPrefix: string,
    handle: () => Promise<unknown>,
  ): Promise<void> {
    // Else a caller could have a node publish for it: into a journal, or to another project.
    if (!message.replyTo?.startsWith(`${inboxPrefix}.`)) return;
    let reply: Reply<unknown>;
    try {
      if (++held > REQUESTS_MAX)
        throw failure('unavailable', 'The node is holding too many requests. Try again.');
      reply = { value: await handle() };
    } catch (err) {
      if (err instanceof RollboxError) reply = { error: err.toJSON() };
      else {
        logger.error({ err, subject: message.subject }, 'failed to handle a request');
        reply = { error: errorData('internal', `Node ${node} failed: ${messageOf(err)}. Its log has more.`) };
      }
    }
    held--;
    if (serving) bus.publish(message.replyTo, encode(reply));
  }

  const fromCaller = (message: BusMessage): void => {
    const subject = subjects.parseRequestSubject(message.subject);
    if (!subject) return;
    const { project, operation } = subject;
    void answer(message, subjects.inboxPrefix(project), () =>
      handleCaller(parts, project, operation, message.data, null),
    );
  };
  const fromHolder = (message: BusMessage): void => {
    const subject = parseHolderSubject(message.subject);
    if (!subject) return;
    void answer(message, holderInboxPrefix(subject.id), () => handleHolder(parts, subject, message.data));
  };
  const fromPeer = (message: BusMessage): void => {
    const operation = message.subject.slice(message.subject.lastIndexOf('.') + 1);
    void answer(message, subjects.NODE_INBOX_PREFIX, () => handlePeer(parts, operation, message.data));
  };
  const subscriptions = [
    bus.subscribe(subjects.requestSubject('*', node, '*'), fromCaller),
    bus.subscribe(subjects.peerSubject(node, '*'), fromPeer),
    bus.subscribe(subjects.requestSubject('*', subjects.ANY_NODE, '*'), fromCaller, 'nodes'),
    bus.subscribe(holderSubject('*', subjects.requestSubject('*', node, '*')), fromHolder),
    bus.subscribe(
      holderSubject('*', subjects.requestSubject('*', subjects.ANY_NODE, '*')),
      fromHolder,
      'nodes',
    ),
  ];
  return () => {
    serving = false;
    for (const unsubscribe of subscriptions) unsubscribe();
  };
}
