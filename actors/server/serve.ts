// Listens on the bus, and turns what a handler gives or throws into one reply.
import type { BusMessage } from '../ports/bus.js';
import { encode } from '../protocol/codec.js';
import { holderInboxPrefix, holderSubject, parseHolderSubject } from '../protocol/credentials.js';
import { errorData, messageOf, RollboxError } from '../protocol/errors.js';
import type { Reply } from '../protocol/operations.js';
import * as subjects from '../protocol/subjects.js';
import { handleCaller, handleHolder } from './callers.js';
import type { Parts } from './parts.js';
import { handlePeer } from './peers.js';
import { REQUESTS_MAX, tooManyRequests } from './places.js';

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
      if (++held > REQUESTS_MAX) throw tooManyRequests();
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
