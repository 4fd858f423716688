// Which headers cross the proxy. Lists are flat, as in `rawHeaders`: a name, its value, the next name.
import type { IncomingMessage } from 'node:http';
import { apiKeyOf } from '../keys.js';
import type { Destination } from './destination.js';

const OF_ONE_HOP = /^(connection|keep-alive|proxy-.*|te|trailer|upgrade|expect|http2-settings)$/;
/** Credentials and addresses on the way in. On the way out, a server could pass its failure off as the platform's. */
const OURS = /^(rollbox-.*|e2b-.*|x-api-key|x-access-token)$/;
/** These say where a body ends, so no `Connection` header may have them dropped. */
const FRAMING = ['content-length', 'transfer-encoding'];
const TOKEN_SHAPE = /\brbx1\.\S+\.\S+\.|\be2b_[0-9a-f]{16}/;

function passing(message: IncomingMessage, passes: (name: string, value: string) => boolean): string[] {
  const named = (message.headers.connection ?? '').split(',').map((name) => name.trim().toLowerCase());
  return message.rawHeaders.flatMap((given, at, all) => {
    if (at % 2 === 1) return [];
    const [name, value] = [given.toLowerCase(), all[at + 1]!];
    const stays =
      OF_ONE_HOP.test(name) || OURS.test(name) || (named.includes(name) && !FRAMING.includes(name));
    return !stays && passes(name, value) ? [given, value] : [];
  });
}

export function inwardHeaders(request: IncomingMessage, { host, prefix, secrets }: Destination): string[] {
  const spellings = secrets.flatMap((secret) => [secret, apiKeyOf(secret)]);
  const kept = passing(
    request,
    (name, value) =>
      name !== 'host' &&
      !(name === 'authorization' && TOKEN_SHAPE.test(value)) &&
      (FRAMING.includes(name) || !spellings.some((secret) => value.includes(secret))),
  );
  const isFramed = FRAMING.some((name) => name in request.headers);
  return [
    ...['Host', host, ...kept],
    ...(prefix ? ['X-Forwarded-Prefix', prefix] : []),
    // Else Node would send an empty body in chunks, which small servers cannot read.
    ...(isFramed || ['GET', 'HEAD'].includes(request.method!) ? [] : ['Content-Length', '0']),
  ];
}

/** The body has been taken out of its chunks. */
export function outwardHeaders(answer: IncomingMessage): string[] {
  return passing(answer, (name) => name !== 'transfer-encoding');
}
