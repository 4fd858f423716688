// One bounded HTTP exchange. Not `fetch`, which gives up after five minutes of silence, as a long reply may take.
import { once } from 'node:events';
import * as http from 'node:http';
import * as https from 'node:https';
import { messageOf } from '../../../../actors/protocol/errors.js';

export const REPLY_MB_MAX = 16;
/** The kernel would take two minutes over a host that drops our packets. */
const CONNECT_MS = 10_000;

export type Exchange =
  | { readonly kind: 'answer'; readonly status: number; readonly text: string; readonly retryAfterMs: number }
  | { readonly kind: 'silent' | 'oversized' }
  | { readonly kind: 'unreachable'; readonly cause: string };

/** A GET if `body` is null. Redirects are not followed, so the key goes only where the user sent it. */
export async function exchange(
  url: URL,
  key: string | null,
  body: object | null,
  timeoutMs: number,
): Promise<Exchange> {
  const signal = AbortSignal.timeout(Math.min(timeoutMs, 2 ** 31 - 1));
  const request = (url.protocol === 'https:' ? https : http).request(url, {
    method: body ? 'POST' : 'GET',
    headers: { 'content-type': 'application/json', ...(key && { authorization: `Bearer ${key}` }) },
    // A kept connection that the server has just closed would look like an outage.
    agent: false,
    signal,
  });
  const connecting = setTimeout(() => {
    if (request.socket?.connecting) request.destroy(new Error(`no connection in ${CONNECT_MS / 1000}s`));
  }, CONNECT_MS);
  // After the head has come, the response reports the same error.
  request.on('error', () => {});
  try {
    request.end(body ? JSON.stringify(body) : undefined);
    const [response] = (await once(request, 'response')) as [http.IncomingMessage];
    const chunks: Buffer[] = [];
    let sizeBytes = 0;
    for await (const chunk of response as AsyncIterable<Buffer>) {
      sizeBytes += chunk.length;
      if (sizeBytes > REPLY_MB_MAX * 2 ** 20) return { kind: 'oversized' };
      chunks.push(chunk);
    }
    return {
      kind: 'answer',
      status: response.statusCode ?? 0,
      text: Buffer.concat(chunks).toString(),
      retryAfterMs: 1000 * (Number(response.headers['retry-after']) || 0),
    };
  } catch (error) {
    if (signal.aborted) return { kind: 'silent' };
    // When every address of a host refuses, the error has a code and no message.
    const cause = messageOf(error).trim() || String((error as NodeJS.ErrnoException).code);
    return { kind: 'unreachable', cause };
  } finally {
    clearTimeout(connecting);
    request.destroy();
  }
}
