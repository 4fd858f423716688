// How E2B's two credentials lead to a client and to a sandbox.
import type { Client } from '../../client/client.js';
import type { Sandbox } from '../../client/sandbox.js';
import { failure } from '../../../actors/protocol/errors.js';
import { sandboxAddressOf } from '../address.js';
import { HttpError } from '../errors.js';
import { headerOf, type Visit } from '../exchange.js';
import { presentedToken } from '../keys.js';
import type { Sealer } from '../sealer.js';

/** Switches features on in E2B's clients. */
export const ENVD_VERSION = '0.6.4';

/** `envdAccessToken` opens commands and files, and `trafficAccessToken` only ports. */
export type Purpose = 'envd' | 'traffic';

/** What a sealed token stands for: one attempt of one sandbox, for as long as the key that asked for it holds. */
export interface Grant {
  readonly token: string;
  readonly name: string;
  readonly id: string;
}

export function sealGrant(sealer: Sealer, purpose: Purpose, { token, name, id }: Grant): string {
  return sealer.seal(purpose, [token, name, id]);
}

export function openGrant(sealer: Sealer, purpose: Purpose, text: string | null): Grant | null {
  const words = text === null ? null : sealer.open<[string, string, string]>(purpose, text);
  return words && { token: words[0], name: words[1], id: words[2] };
}

/** The control plane's caller, by its API key. */
export async function callerOf(visit: Visit): Promise<{ client: Client; token: string }> {
  const token = presentedToken(visit.request);
  if (!token) throw new HttpError(401, 'Send the header X-API-Key. "rollbox env" prints it as E2B_API_KEY.');
  return { client: await visit.clientFor(token), token };
}

/** An attached handle, whose `status` is that of now: it may be paused or have ended. */
export async function attachGranted(visit: Visit, grant: Grant): Promise<{ client: Client; box: Sandbox }> {
  const client = await visit.clientFor(grant.token);
  const box = await client.attach(grant.name, { signal: visit.signal });
  if (box.id !== grant.id) throw failure('not-found', `The sandbox ${grant.name} was replaced by another.`);
  return { client, box };
}

/** The data plane's sandbox, by its address and `X-Access-Token`. */
export async function sandboxOf(visit: Visit): Promise<{ client: Client; box: Sandbox; grant: Grant }> {
  const grant = openGrant(visit.sealer, 'envd', headerOf(visit.request, 'x-access-token'));
  if (!grant || grant.name !== (sandboxAddressOf(visit.request)?.name ?? grant.name)) {
    throw new HttpError(401, "Send this sandbox's envdAccessToken in the header X-Access-Token.");
  }
  return { ...(await attachGranted(visit, grant)), grant };
}
