// The Connect protocol with its JSON codec: unary calls, and streams of frames in either direction.
import { once } from 'node:events';
import type { IncomingMessage } from 'node:http';
import type { z } from 'zod';
import { LIMITS } from '../../../actors/protocol/limits.js';
import { RollboxError } from '../../../actors/protocol/errors.js';
import { heldBodyOf, parseJson, whole } from '../body.js';
import { HttpError } from '../errors.js';
import { headerOf, sendJson, type Exchange, type Handler } from '../exchange.js';
import { connectError, Fault } from './faults.js';
import { ENVD_LIMITS } from './limits.js';
import { openSession, type Session } from './session.js';

const HEAD_BYTES = 5;
const END_OF_STREAM = 2;
const STREAM_TYPE = 'application/connect+json';
const KEEP_ALIVE_MS = 50_000;

export interface Stream {
  /** Resolves when the caller can take more. */
  send(message: object): Promise<void>;
  /** Repeats `message` from now on, as often as the caller has asked. */
  keepAlive(message: object): void;
  /** The call's deadline, if it has one. */
  readonly timeoutMs: number | null;
}

function requireCodec(request: IncomingMessage, type: string): void {
  if (headerOf(request, 'content-type')?.split(';')[0]?.trim().toLowerCase() !== type)
    throw new Fault('unimplemented', `This call takes the content type ${type}.`, 415);
  const encoding = headerOf(request, 'content-encoding') ?? headerOf(request, 'connect-content-encoding');
  if (encoding && encoding !== 'identity') throw new Fault('unimplemented', 'Send this call uncompressed.');
}

/** Null for none, or 0. */
function countIn(request: IncomingMessage, header: string): number | null {
  const text = headerOf(request, header) ?? '0';
  if (/^\d{1,15}$/.test(text)) return Number(text) || null;
  throw new Fault('invalid_argument', `The header ${header} must be a whole number.`);
}

function frame(flags: number, message: object): Buffer {
  const bytes = Buffer.from(' '.repeat(HEAD_BYTES) + JSON.stringify(message));
  bytes.writeUInt32BE(bytes.length - HEAD_BYTES, bytes.writeUInt8(flags));
  return bytes;
}

async function* messagesIn<S extends z.ZodType>(
  pieces: AsyncIterable<Buffer>,
  schema: S,
): AsyncGenerator<z.infer<S>> {
  let held: Buffer[] = [];
  let heldBytes = 0;
  let dueBytes = HEAD_BYTES;
  for await (const piece of pieces) {
    held.push(piece);
    heldBytes += piece.length;
    while (heldBytes >= dueBytes) {
      const bytes = held.length === 1 ? held[0]! : Buffer.concat(held);
      if (bytes[0] !== 0) throw new Fault('invalid_argument', 'A frame of a request must have no flags.');
      dueBytes = HEAD_BYTES + bytes.readUInt32BE(1);
      if (dueBytes - HEAD_BYTES > ENVD_LIMITS.messageBytes)
        throw new Fault('invalid_argument', `A message has at most ${ENVD_LIMITS.messageBytes} bytes.`);
      if (heldBytes < dueBytes) break;
      yield parseJson(bytes.subarray(HEAD_BYTES, dueBytes), schema);
      held = [bytes.subarray(dueBytes)];
      [heldBytes, dueBytes] = [heldBytes - dueBytes, HEAD_BYTES];
    }
  }
  if (heldBytes > 0) throw new Fault('invalid_argument', 'The request ends in the middle of a frame.');
}

/** A stream's status is always 200. Its last frame says how it went. */
async function answerInFrames(exchange: Exchange, serve: (stream: Stream) => Promise<void>): Promise<void> {
  const { request, response, signal } = exchange;
  requireCodec(request, STREAM_TYPE);
  const timeoutMs = countIn(request, 'connect-timeout-ms');
  const everyMs = Math.min(1000 * (countIn(request, 'keepalive-ping-interval') ?? Infinity), KEEP_ALIVE_MS);
  let timer: NodeJS.Timeout | undefined;
  let end = {};
  response.writeHead(200, { 'content-type': STREAM_TYPE });
  try {
    await serve({
      timeoutMs: timeoutMs && Math.min(timeoutMs, LIMITS.durationMs),
      async send(message) {
        signal.throwIfAborted();
        if (!response.write(frame(0, message))) await once(response, 'drain', { signal });
      },
      keepAlive(message) {
        timer = setInterval(() => response.writableNeedDrain || response.write(frame(0, message)), everyMs);
      },
    });
  } catch (thrown) {
    const err: unknown = signal.aborted ? signal.reason : thrown;
    if (!(err instanceof HttpError || err instanceof RollboxError))
      exchange.logger.error({ err }, 'a stream of the gateway failed');
    end = { error: connectError(err) };
  } finally {
    clearInterval(timer);
  }
  response.end(frame(END_OF_STREAM, end));
  // A caller that is still sending may not read until it has finished.
  request.resume();
}

export function unary<S extends z.ZodType>(
  schema: S,
  serve: (session: Session, message: z.infer<S>) => Promise<object>,
): Handler {
  return async (exchange) => {
    const { request, response } = exchange;
    const session = await openSession(exchange);
    requireCodec(request, 'application/json');
    const message = parseJson(await whole(heldBodyOf(exchange, ENVD_LIMITS.messageBytes)), schema);
    sendJson(response, 200, await serve(session, message));
  };
}

export function serverStream<S extends z.ZodType>(
  schema: S,
  serve: (session: Session, message: z.infer<S>, stream: Stream) => Promise<void>,
): Handler {
  return (exchange) =>
    answerInFrames(exchange, async (stream) => {
      const session = await openSession(exchange);
      const body = heldBodyOf(exchange, HEAD_BYTES + ENVD_LIMITS.messageBytes);
      const messages: z.infer<S>[] = [];
      for await (const message of messagesIn(body, schema)) if (messages.push(message) > 1) break;
      if (messages.length !== 1) throw new Fault('invalid_argument', 'This call takes exactly one message.');
      await serve(session, messages[0]!, stream);
    });
}

/** Its caller may be silent for as long as it likes. */
export function clientStream<S extends z.ZodType>(
  schema: S,
  serve: (session: Session, messages: AsyncIterable<z.infer<S>>) => Promise<object>,
): Handler {
  return (exchange) =>
    answerInFrames(exchange, async (stream) => {
      const session = await openSession(exchange);
      const pieces = exchange.request.iterator({ destroyOnReturn: false }) as AsyncIterable<Buffer>;
      await stream.send(await serve(session, messagesIn(pieces, schema)));
    });
}
