// Reads a run of messages: the first few one by one from the leader, the rest through a short-lived consumer.
import type { ConsumerInfo } from '@nats-io/jetstream';
import { createInbox, nanos, nuid } from '@nats-io/nats-core';
import { NODE_INBOX_PREFIX } from '../../actors/protocol/subjects.js';
import { TIMEOUT_MS, type JetStreamApi, type Message } from './api.js';

const PAGE_BYTES = 4 * 2 ** 20;
const PAGE_MESSAGES = 10_000;
/** The server removes the consumer of a reader that died after this long. */
const ABANDONED_MS = 10_000;

export interface Range {
  readonly stream: string;
  /** Null: the whole stream. */
  readonly subject: string | null;
  readonly after: number;
  /** The last sequence that is wanted, or Infinity. */
  readonly until: number;
  /** How many messages to ask for singly before a consumer is worth its making. */
  readonly singlyMax: number;
  /** Default: a whole page. */
  readonly wantedBytes?: number | undefined;
}

/** Gives what arrives without a gap, and stops at the first sign of an end. Never rejects. */
function pull(
  api: JetStreamApi,
  stream: string,
  consumer: string,
  batch: number,
  bytesMax: number,
): Promise<Message[]> {
  const { connection } = api.requester;
  const inbox = createInbox(NODE_INBOX_PREFIX);
  const messages: Message[] = [];
  return new Promise((resolve) => {
    const subscription = connection.subscribe(inbox, {
      callback(error, { reply, subject, data }) {
        // A delivery's reply subject is $JS.ACK.[domain.account.]stream.consumer.tries.sequence.count.time.left;
        // a status has none.
        if (error || !reply) return finish();
        const words = reply.split('.');
        const at = words.length === 9 ? 5 : 7;
        const sequence = Number(words[at]);
        const count = Number(words[at + 1]);
        if (!sequence || count !== messages.length + 1) return finish();
        messages.push({ subject, sequence, data });
        if (words[at + 3] === '0' || count === batch) finish();
      },
    });
    const timer = setTimeout(finish, TIMEOUT_MS);
    function finish(): void {
      clearTimeout(timer);
      subscription.unsubscribe();
      resolve(messages);
    }
    const request = JSON.stringify({ batch, max_bytes: bytesMax, no_wait: true });
    connection.publish(`$JS.API.CONSUMER.MSG.NEXT.${stream}.${consumer}`, request, { reply: inbox });
  });
}

async function consume(api: JetStreamApi, range: Range, after: number): Promise<Message[]> {
  const { stream, subject, wantedBytes = PAGE_BYTES } = range;
  const name = `read-${nuid.next()}`;
  try {
    const { num_pending: waiting } = await api.call<ConsumerInfo>(`CONSUMER.CREATE.${stream}.${name}`, {
      stream_name: stream,
      config: {
        name,
        filter_subject: subject ?? undefined,
        deliver_policy: 'by_start_sequence',
        opt_start_seq: after + 1,
        ack_policy: 'none',
        mem_storage: true,
        num_replicas: 1,
        inactive_threshold: nanos(ABANDONED_MS),
      },
    });
    const messages =
      waiting > 0 ? await pull(api, stream, name, Math.min(waiting, PAGE_MESSAGES), wantedBytes) : [];
    // On a replica that has not reached `after` yet, the server starts the consumer earlier than it was asked to.
    return messages.filter((message) => message.sequence > after);
  } finally {
    await api.call(`CONSUMER.DELETE.${stream}.${name}`).catch((error: unknown) => {
      api.requester.logger.debug({ err: error, stream }, 'left a consumer for the server to remove');
    });
  }
}

/**
 * Empty only if the leader says so. The consumer may sit on a replica that lags, or fail: either only makes the
 * page shorter, and the next page starts at the leader again.
 */
export async function readPage(api: JetStreamApi, range: Range): Promise<Message[]> {
  const page: Message[] = [];
  let { after } = range;
  let sizeBytes = 0;
  while (page.length < range.singlyMax) {
    const message = await api.next(range.stream, range.subject ?? '>', after);
    if (!message) return page;
    page.push(message);
    after = message.sequence;
    sizeBytes += message.data.length;
    if (after >= range.until || sizeBytes >= (range.wantedBytes ?? PAGE_BYTES)) return page;
  }
  try {
    return page.concat(await consume(api, range, after));
  } catch (error) {
    api.requester.logger.warn({ err: error, stream: range.stream }, 'no consumer: reading in short pages');
    return page;
  }
}
