// JetStream's requests, sent through our own requester: one try each, and no wait on a dead connection.
import { JetStreamApiError, type ApiError, type StreamInfo } from '@nats-io/jetstream';
import { MsgHdrsImpl, type Msg } from '@nats-io/nats-core';
import { failure } from '../../actors/protocol/errors.js';
import type { Requester } from '../nats/requester.js';
import { needsPadding, pad } from './padding.js';

export const TIMEOUT_MS = 2500;
/** For requests that make the server walk or create files. */
export const SLOW_TIMEOUT_MS = 10_000;

const NO_MESSAGE = 10037;
const WRONG_LAST_SEQUENCE = [10071, 10164];

export interface Message {
  readonly subject: string;
  readonly sequence: number;
  readonly data: Uint8Array;
}

interface WireMessage {
  readonly message: { readonly subject: string; readonly seq: number; readonly data?: string };
}

type Answer<T> = T & { readonly error?: ApiError };

function parse<T>(reply: Msg): Answer<T> {
  const { buffer, byteOffset, length } = reply.data;
  return JSON.parse(Buffer.from(buffer, byteOffset, length).toString()) as Answer<T>;
}

export function hasApiCode(error: unknown, ...codes: number[]): boolean {
  return error instanceof JetStreamApiError && codes.includes(error.code);
}

export class JetStreamApi {
  readonly #padded: boolean;

  constructor(readonly requester: Requester) {
    this.#padded = needsPadding(requester.connection.info?.version ?? '');
  }

  async #ask<T>(path: string, body: object | null, timeoutMs: number): Promise<Answer<T>> {
    const data = Buffer.from(body ? JSON.stringify(body) : '');
    return parse<T>(await this.requester.request(`$JS.API.${path}`, data, timeoutMs));
  }

  /** Rejects with NoReply or JetStreamApiError. */
  async call<T>(path: string, body: object | null = null, timeoutMs = TIMEOUT_MS): Promise<T> {
    const answer = await this.#ask<T>(path, body, timeoutMs);
    if (answer.error) throw new JetStreamApiError(answer.error);
    return answer;
  }

  /** With `expected`, only if that is the sequence of the subject's last message. */
  async store(
    subject: string,
    data: Uint8Array,
    expected: number | null,
    padUnitBytes: number,
  ): Promise<number | 'conflict'> {
    // No Nats-Msg-Id: a cluster can acknowledge a repeated id without ever having stored the message.
    const headers = new MsgHdrsImpl();
    if (expected !== null) headers.set('Nats-Expected-Last-Subject-Sequence', String(expected));
    if (this.#padded) pad(headers, subject, data.length, padUnitBytes);
    const sent = headers.size() > 0 ? headers : undefined;
    const { error, seq } = parse<{ seq?: number }>(
      await this.requester.request(subject, data, TIMEOUT_MS, sent),
    );
    if (!error && seq) return seq;
    if (!error) throw failure('unavailable', `JetStream acknowledged ${subject} without a sequence.`);
    if (WRONG_LAST_SEQUENCE.includes(error.err_code)) return 'conflict';
    if (/maximum bytes|resource limits|insufficient (storage )?resources/.test(error.description)) {
      throw failure(
        'store-full',
        `The journal's store is full (${error.description}). Delete finished sandboxes, or raise its size limit.`,
      );
    }
    throw new JetStreamApiError(error);
  }

  /** Only the stream's leader answers this request. A direct get could come from a replica that lags. */
  async #get(stream: string, query: object): Promise<Message | null> {
    const { error, message } = await this.#ask<WireMessage>(`STREAM.MSG.GET.${stream}`, query, TIMEOUT_MS);
    if (error?.err_code === NO_MESSAGE) return null;
    if (error) throw new JetStreamApiError(error);
    return {
      subject: message.subject,
      sequence: message.seq,
      data: Buffer.from(message.data ?? '', 'base64'),
    };
  }

  last(stream: string, subject: string): Promise<Message | null> {
    return this.#get(stream, { last_by_subj: subject });
  }

  next(stream: string, filter: string, after: number): Promise<Message | null> {
    return this.#get(stream, { seq: after + 1, next_by_subj: filter });
  }

  /** A replica answers this when the stream has no leader, with what may be old news. That is refused. */
  async info(stream: string, query: object | null = null): Promise<StreamInfo> {
    const info = await this.call<StreamInfo>(`STREAM.INFO.${stream}`, query);
    if (info.config.num_replicas > 1 && !info.cluster?.leader) {
      throw failure('unavailable', `The stream ${stream} has no leader.`);
    }
    return info;
  }

  /** Without `before`, all that match. */
  async purge(stream: string, filter: string, before?: number): Promise<void> {
    await this.call(`STREAM.PURGE.${stream}`, { filter, seq: before }, SLOW_TIMEOUT_MS);
  }
}
