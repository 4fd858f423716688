// Reading a request's body, within bounds.
import type { IncomingMessage } from 'node:http';
import type { z } from 'zod';
import { check } from '../../actors/protocol/check.js';
import { messageOf } from '../../actors/protocol/errors.js';
import { HttpError } from './errors.js';
import type { Visit } from './exchange.js';
import { GATEWAY_LIMITS } from './limits.js';

const tooLarge = (bytesMax: number): HttpError =>
  new HttpError(413, `The request's body is larger than the limit of ${bytesMax} bytes.`);

/** Piece by piece. Throws 413 before reading if the declared length is too much, and 408 if the sender stalls. */
export async function* bodyOf(request: IncomingMessage, bytesMax: number): AsyncGenerator<Buffer> {
  if (Number(request.headers['content-length']) > bytesMax) throw tooLarge(bytesMax);
  // Destroying the request would take the socket along, and the refusal could not be sent.
  const pieces: AsyncIterator<Buffer> = request.iterator({ destroyOnReturn: false });
  let stalled = false;
  try {
    for (let sizeBytes = 0; ;) {
      let timer: NodeJS.Timeout | undefined;
      const stall = new Promise<null>((resolve) => {
        timer = setTimeout(resolve, GATEWAY_LIMITS.bodyStallMs, null);
      });
      const next = await Promise.race([pieces.next(), stall]).finally(() => clearTimeout(timer));
      stalled = next === null;
      if (!next) throw new HttpError(408, `No more of the body came for ${GATEWAY_LIMITS.bodyStallMs} ms.`);
      if (next.done) return;
      if ((sizeBytes += next.value.length) > bytesMax) throw tooLarge(bytesMax);
      yield next.value;
    }
  } finally {
    if (!stalled) await pieces.return?.();
  }
}

export async function whole(body: AsyncIterable<Buffer>): Promise<Buffer> {
  const pieces: Buffer[] = [];
  for await (const piece of body) pieces.push(piece);
  return Buffer.concat(pieces);
}

/** For a body that may be large, and stays in memory while its request waits. */
export function heldBodyOf({ request, share }: Visit, bytesMax: number): AsyncGenerator<Buffer> {
  return share.admit(bodyOf(request, bytesMax));
}

const [QUOTE, BACKSLASH, COMMA, OPEN_LIST, CLOSE_LIST, OPEN_MAP, CLOSE_MAP] = Buffer.from('"\\,[]{}');

/** A few megabytes of tiny values would take the daemon seconds and gigabytes. */
function requireModestShape(bytes: Uint8Array): void {
  const { jsonDepth, jsonValues } = GATEWAY_LIMITS;
  for (let at = 0, depth = 0, values = 0; at < bytes.length; at++) {
    const byte = bytes[at];
    if (byte === QUOTE) {
      for (at++; at < bytes.length && bytes[at] !== QUOTE; at++) if (bytes[at] === BACKSLASH) at++;
    } else if (byte === CLOSE_LIST || byte === CLOSE_MAP) {
      depth--;
    } else if (byte === COMMA || byte === OPEN_LIST || byte === OPEN_MAP) {
      if (byte !== COMMA && ++depth > jsonDepth)
        throw new HttpError(400, `The request's JSON is nested more than ${jsonDepth} levels deep.`);
      if (++values > jsonValues)
        throw new HttpError(413, `The request's JSON has more than ${jsonValues} values.`);
    }
  }
}

/** No bytes count as `{}`. Throws 400, 413 or `invalid`. */
export function parseJson<S extends z.ZodType>(bytes: Uint8Array, schema: S): z.infer<S> {
  requireModestShape(bytes);
  let value: unknown = {};
  try {
    if (bytes.length > 0) value = JSON.parse(new TextDecoder('utf-8', { fatal: true }).decode(bytes));
  } catch (error) {
    throw new HttpError(400, `The request's body is not JSON: ${messageOf(error)}.`);
  }
  return check(schema, value, 'request');
}

export async function readJson<S extends z.ZodType>(
  request: IncomingMessage,
  schema: S,
): Promise<z.infer<S>> {
  return parseJson(await whole(bodyOf(request, GATEWAY_LIMITS.jsonBytes)), schema);
}
